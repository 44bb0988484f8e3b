"""Times Hagane's C++ API beside eager PyTorch and Inductor, and prints a Markdown table.

Each contender has a process of its own and an empty cache. They take turns, and a figure is the median of the rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench.programs import BIN

WORKLOADS = ["matmul", "softmax", "scaled_softmax", "add_one", "training_step", "pinn_step"]
ROUND_SECONDS = 0.3
REST_SECONDS = 0.25  # lets the workers of the contender before stop spinning


class Contender:
    def __init__(self, name: str, workload: str, stack: ExitStack) -> None:
        if name == "hagane":
            command = [str(BIN / "hagane_bench"), workload]
        else:
            command = [sys.executable, str(Path(__file__).with_name("pytorch_side.py")), workload, name]
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "HAGANE_CACHE_DIR": cache}
        self.name = name
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)
        )
        self.first_call = self.read_seconds()
        self.calls = 1
        self.rounds: list[float] = []
        while self.run() * self.calls < ROUND_SECONDS or self.calls == 1:
            self.calls *= 2

    def read_seconds(self) -> float:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            sys.exit(f"compare: {self.name} stopped")
        return float(line)

    def run(self) -> float:
        """Seconds for one call."""
        print(self.calls, file=self.process.stdin, flush=True)
        return self.read_seconds() / self.calls


def duration(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in [("s", 1), ("ms", 1e-3)] if seconds >= s), ("µs", 1e-6))
    return f"{seconds / scale:.3g} {unit}"


def row(label: str, ours: float, peers: list[float | None]) -> str:
    cells = ["" if peer is None else f"{duration(peer)} ({peer / ours:.2f}x)" for peer in peers]
    return "| " + " | ".join([label, duration(ours), *cells]) + " |"


def measure(workload: str, peers: list[str], rounds: int) -> None:
    with ExitStack() as stack:
        contenders = [Contender(name, workload, stack) for name in ["hagane", *peers]]
        for _ in range(rounds):
            for contender in contenders:
                time.sleep(REST_SECONDS)
                contender.rounds.append(contender.run())
    ours, *theirs = contenders
    print(row(workload, statistics.median(ours.rounds), [statistics.median(it.rounds) for it in theirs]))
    first_calls = [None if it.name == "eager" else it.first_call for it in theirs]
    print(row(f"{workload}, first call", ours.first_call, first_calls), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", nargs="+", choices=["eager", "inductor"], default=["eager", "inductor"])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print("| Workload | hagane | " + " | ".join(arguments.peers) + " |")
    print("|---|--:|" + "--:|" * len(arguments.peers), flush=True)
    for workload in arguments.workloads:
        measure(workload, arguments.peers, max(arguments.rounds, 1))


if __name__ == "__main__":
    main()
