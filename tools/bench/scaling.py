"""Measures how compile time grows with a model's depth: a small GPT in training, and one with ten times the layers.

Run it as `make bench-scaling`. Each figure comes from a process of its own, with no disk cache.
"""

import argparse
import os
import subprocess
import sys
import time

import torch
from torch import nn

import hagane
from bench.contender import as_step, compiled
from bench.tables import table
from bench.workloads import small_gpt

FACTOR = 10


def compile_seconds(layers: int) -> tuple[float, float]:
    """In Hagane, and for the whole first call."""
    torch.manual_seed(0)
    work = small_gpt(12, 64, layers)
    assert isinstance(work.model, nn.Module)
    step = as_step(compiled(work.model.train(), "hagane", True), list(work.model.parameters()), torch.ones(()))
    warming = len(hagane.explain().graphs)
    start = time.perf_counter()
    step(*work.draw_inputs())
    return sum(graph.seconds for graph in hagane.explain().graphs[warming:]), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.scaling", description=__doc__)
    parser.add_argument("--layers", type=int, default=4, help="of the smaller model")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.layers < 1:
        parser.error(f"--layers must be at least 1, not {options.layers}")
    if options.alone:
        print(*compile_seconds(options.layers))
        return

    def measure(layers: int) -> list[float]:
        command = [sys.executable, "-m", "bench.scaling", "--alone", "--layers", str(layers)]
        output = subprocess.check_output(command, env=os.environ | {"HAGANE_CACHE_DIR": "off"})
        return [float(word) for word in output.split()[-2:]]

    depths = options.layers, FACTOR * options.layers
    titles = "In Hagane", "The first call, with PyTorch's tracing"
    lines = [
        [title, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}x"]
        for title, few, many in zip(titles, *map(measure, depths), strict=True)
    ]
    print(table(["Seconds to compile", *(f"{layers} layers" for layers in depths), "Growth"], lines))


if __name__ == "__main__":
    main()
