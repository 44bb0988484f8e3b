"""Trains examples/fashion_mnist in float32 and in bfloat16, and holds its int8 models against ONNX Runtime's.

Run it as `make bench-quantization`. It also kills a run half way, and checks that resuming it gives the same bits.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

from bench.fashion_model import load_data, load_model
from bench.programs import BIN
from bench.tables import table

PROGRAM = BIN / "fashion_mnist"
BATCH = 100
CALIBRATION_IMAGES = 1000

# The percentage of right answers, the bytes of the model, and the milliseconds of a batch.
Figures = tuple[float, int, float]


def run_example(*arguments: object) -> dict[str, Figures]:
    output = subprocess.run([PROGRAM, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True).stdout
    found = re.findall(r"^(\S+): ([\d.]+)% right, (\d+) bytes, ([\d.]+) ms", output, re.MULTILINE)
    return {name: (float(right), int(size), float(milliseconds)) for name, right, size, milliseconds in found}


def kill_half_way(*arguments: object) -> None:
    with subprocess.Popen([PROGRAM, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            if (step := re.match(r"step +(\d+) of (\d+)", line)) and 2 * int(step[1]) >= int(step[2]):
                process.kill()
                return
    sys.exit("the example ended before it could be killed")


def export_to_onnx(folder: Path, data: Path) -> dict[str, Path]:
    """With the batch norms folded, and then as Hagane quantises: by the extremes of the same images, per channel."""
    paths = {name: folder / f"{name}.onnx" for name in ["float32", "int8"]}
    samples = load_data(data, "train")[0][:CALIBRATION_IMAGES].split(BATCH)
    model = load_model(folder / "float32.safetensors")
    torch.onnx.export(model, (samples[0],), paths["float32"], input_names=["x"], external_data=False, verbose=False)
    feeds = ({"x": batch.numpy()} for batch in samples)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quant_pre_process(paths["float32"], folder / "prepared.onnx", skip_symbolic_shape=True)
    quantize_static(folder / "prepared.onnx", paths["int8"], reader, per_channel=True, activation_type=QuantType.QUInt8)
    return paths


def onnx_runtime(path: Path, data: Path) -> Callable[[], Figures]:
    images, labels = load_data(data, "t10k")

    def measure() -> Figures:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        seconds, right = [], 0
        for batch, answers in zip(images.split(BATCH), labels.split(BATCH), strict=True):
            feed = {"x": batch.numpy().copy()}
            start = time.perf_counter()
            (logits,) = session.run(None, feed)
            seconds.append(time.perf_counter() - start)
            right += int((logits.argmax(1) == answers.numpy()).sum())
        return 100 * right / len(labels), path.stat().st_size, 1e3 * statistics.median(seconds)

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.quantization", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")

    with tempfile.TemporaryDirectory() as name:
        whole, resumed = Path(name) / "whole", Path(name) / "resumed"
        whole.mkdir()
        resumed.mkdir()
        data = ["--data", options.data]
        run_example(*data, "--save", whole)
        again = [*data, "--save", resumed, "--checkpoint", resumed / "run"]
        kill_half_way(*again)
        rows = {f"hagane {key}": [figures] for key, figures in run_example(*again).items()}
        if any(path.read_bytes() != (resumed / path.name).read_bytes() for path in whole.iterdir()):
            sys.exit("the resumed run ended with other bits")
        rows["hagane bfloat16"] = [run_example(*data, "--bfloat16", "--qat-steps", 0)["bfloat16"]]

        # The checkpoint is at the last step by now, so the example only quantises and tests.
        peers = {key: onnx_runtime(path, options.data) for key, path in export_to_onnx(whole, options.data).items()}
        for _ in range(options.rounds):
            for key, figures in run_example(*again, "--qat-steps", 0).items():
                rows[f"hagane {key}"].append(figures)
            for key, measure in peers.items():
                rows.setdefault(f"onnxruntime {key}", []).append(measure())

    lines = [
        [key, f"{runs[0][0]:.2f}", f"{runs[0][1] / 1e3:.0f}", f"{statistics.median(run[2] for run in runs):.2f}"]
        for key, runs in rows.items()
    ]
    print(table(["Model", "% right", "kB", f"ms for {BATCH} images"], lines))
    print("The killed and resumed run ended with the same bits.")


if __name__ == "__main__":
    main()
