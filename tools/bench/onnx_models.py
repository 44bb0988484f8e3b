"""Holds `hagane` against ONNX Runtime on whole ONNX models: their results, and then the time of a call.

Run it as `make bench-onnx`. The models and the tuning file stay in the folder, and a second run uses them again.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

from bench.onnx_files import MAKERS
from bench.programs import BIN
from bench.tables import table

PROGRAM = BIN / "hagane"
TOLERANCE = 1e-4
UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}


class Contest:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.folder = options.folder / name
        path = self.folder / "model.onnx"
        if not (self.folder / "inputs.npz").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            np.savez(self.folder / "inputs.npz", allow_pickle=False, **MAKERS[name](path))
        self.inputs = dict(np.load(self.folder / "inputs.npz"))
        self.arguments = [path, "--static", "--threads", options.threads, "--tuning-file", self.folder / "tuning.json"]
        for index, (key, array) in enumerate(self.inputs.items()):
            np.save(self.folder / f"input{index}.npy", array)
            self.arguments += ["--input", f"{key}={self.folder}/input{index}.npy"]
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        self.session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    def hagane(self, subcommand: str, *more: object) -> str:
        return subprocess.check_output([PROGRAM, subcommand, *map(str, [*self.arguments, *more])], text=True)

    def error(self) -> float:
        """The worst norm(ours - theirs) / norm(theirs)."""
        with tempfile.TemporaryDirectory() as folder:
            self.hagane("run", "--output", folder)
            ours = [np.load(f"{folder}/{port.name}.npy") for port in self.session.get_outputs()]
        pairs = zip(ours, self.session.run(None, self.inputs), strict=True)
        return float(np.max([np.linalg.norm(x - y) / np.linalg.norm(y) if x.shape == y.shape else 1 for x, y in pairs]))

    def our_seconds(self, seconds: float) -> float:
        found = re.search(r"^call +([\d.]+) (\S+) median", self.hagane("bench", "--seconds", seconds), re.MULTILINE)
        assert found
        return float(found[1]) * UNITS[found[2]]

    def their_seconds(self, seconds: float) -> float:
        self.session.run(None, self.inputs)
        samples: list[float] = []
        while len(samples) < 3 or sum(samples) < seconds:
            start = time.perf_counter()
            self.session.run(None, self.inputs)
            samples.append(time.perf_counter() - start)
        return statistics.median(samples)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.onnx_models", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MAKERS)} (default: all)")
    parser.add_argument("--folder", type=Path, default=Path("build/bench-onnx"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--budget", type=float, default=5, help="seconds of tuning for each model")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes")
    parser.add_argument("--seconds", type=float, default=0.5, help="of calls in a turn")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MAKERS):
        parser.error(f"there is no model {min(unknown)}")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")

    lines, speedups, errors = [], [], []
    for name in options.models or MAKERS:
        contest = Contest(name, options)
        contest.hagane("tune", "--budget", options.budget)
        errors.append(contest.error())
        turns = [
            (contest.their_seconds(options.seconds), contest.our_seconds(options.seconds))
            for _ in range(options.rounds)
        ]
        theirs, ours = map(statistics.median, zip(*turns, strict=True))
        speedups.append(theirs / ours)
        lines.append([name, f"{1e3 * theirs:.3g}", f"{1e3 * ours:.3g}", f"{theirs / ours:.2f}x", f"{errors[-1]:.0e}"])
        print(*lines[-1], file=sys.stderr, flush=True)
    lines.append(["Geometric mean", "", "", f"{statistics.geometric_mean(speedups):.2f}x", ""])
    print(table(["Model", "ONNX Runtime, ms", "Hagane, ms", "Speed-up", "Difference"], lines))
    return not all(error < TOLERANCE for error in errors)


if __name__ == "__main__":
    sys.exit(main())
