"""Builds the C example, and times it from its start to its answer beside ONNX Runtime's session and first run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.programs import BIN

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "resnet18_c"
SIDE = 224


def build(folder: Path, cpu: str) -> None:
    subprocess.run([sys.executable, EXAMPLE / "export_resnet.py", folder, "--onnx"], check=True)
    command = BIN / "hagane"
    subprocess.run([command, "export", folder / "resnet18.hagane", "--aot", folder, "--cpu", cpu], check=True)
    sources = [EXAMPLE / "classify.c", folder / "hagane_runtime.c", folder / "resnet18.o"]
    subprocess.run(
        ["cc", "-O2", "-s", "-I", folder, *sources, "-lm", "-pthread", "-o", folder / "classify"], check=True
    )


def pixels() -> Any:
    """Smooth waves of colour, on which the network has an opinion."""
    phases = np.random.default_rng(0).uniform(0, 0.1, (2, 3))
    y, x = np.mgrid[:SIDE, :SIDE]
    return (127.5 + 127 * np.sin(y[..., None] * phases[0]) * np.cos(x[..., None] * phases[1])).astype(np.uint8)


def answer_as_onnx_runtime(folder: Path) -> None:
    """In a process of its own. Starting Python and importing are not timed."""
    import onnxruntime

    image = (pixels() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(folder / "resnet18.onnx", options, providers=["CPUExecutionProvider"])
    logits = session.run(None, {"image": image})[0][0]
    seconds = time.perf_counter() - start
    shares = np.exp(logits - logits.max())
    label = (folder / "labels.txt").read_text().splitlines()[logits.argmax()]
    print(json.dumps([seconds, float(100 / shares.sum()), label]))


def time_onnx_runtime(folder: Path) -> tuple[float, float, str]:
    command = [sys.executable, "-m", "bench.startup", "--folder", str(folder), "--as-onnx-runtime"]
    seconds, percent, label = json.loads(subprocess.check_output(command))
    return seconds, percent, label


def time_example(folder: Path) -> tuple[float, float, str]:
    command = [folder / name for name in ("classify", "resnet18.weights", "labels.txt", "waves.ppm")]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        first = process.stdout.readline()
        seconds = time.perf_counter() - start
        process.stdout.read()
    percent, _, label = first.partition("%")
    return seconds, float(percent), label.strip()


def measure(folder: Path, rounds: int) -> None:
    (folder / "waves.ppm").write_bytes(b"P6 %d %d 255\n" % (SIDE, SIDE) + pixels().tobytes())
    times: dict[str, list[float]] = {"hagane": [], "onnxruntime": []}
    for _ in range(rounds + 1):
        ours, theirs = time_example(folder), time_onnx_runtime(folder)
        if ours[2] != theirs[2] or abs(ours[1] - theirs[1]) > 0.02:
            sys.exit(f"the answers differ: {ours[1:]} and {theirs[1:]}")
        times["hagane"].append(1e3 * ours[0])
        times["onnxruntime"].append(1e3 * theirs[0])

    for name in ("classify", "resnet18.weights"):
        print(f"{name:17} {(folder / name).stat().st_size:,} bytes")
    medians = {}
    for name, (_, *warm) in times.items():  # the first round fills the page cache
        medians[name] = statistics.median(warm)
        print(f"{name:17} {medians[name]:.1f} ms median, from {min(warm):.1f} to {max(warm):.1f}")
    print(f"ratio             {medians['onnxruntime'] / medians['hagane']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/resnet18"))
    parser.add_argument("--cpu", default="native", help="as for `hagane export`")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-build", action="store_true", help="time what is in the folder")
    parser.add_argument("--as-onnx-runtime", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if arguments.as_onnx_runtime:
        answer_as_onnx_runtime(folder)
        return
    if not arguments.no_build:
        build(folder, arguments.cpu)
    measure(folder, arguments.rounds)


if __name__ == "__main__":
    main()
