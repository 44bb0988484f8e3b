"""Times graphs of 10,000 and of 100,000 ops, each in a process of its own, with one thread and 512 KiB of stack."""

import argparse
import math
import os
import resource
import subprocess
import tempfile
from pathlib import Path

SHAPES = ("pointwise", "recurrence", "sequence", "branches", "ports", "views", "writes", "checkpoints")
WAYS = ("lazy", "compiled", "step")
STACK_BYTES = 512 << 10
# The first value, and one step from x{i} to the next, with its number of ops.
HIR_STEPS = {
    "pointwise": ("neg(x)", "add(x{i}, mul(tanh(mul(x{i}, w)), {small}))", 4),
    "recurrence": (
        "neg(x)",
        "add(x{i}, mul(broadcast(sum(tanh(matmul(x{i}, w)), axes=[1]), shape=[8, 8]), {small}))",
        6,
    ),
    "branches": ("sum(w, axes=[1])", "add(x{i}, sum(tanh(mul(x, {factor})), axes=[1]))", 4),
}


def hir_text(shape: str, ops: int) -> str:
    first, step, ops_per_step = HIR_STEPS[shape]
    steps = ops // ops_per_step
    lines = ["hir 1", "input x : f32[8, 8]", "input w : f32[8, 8]", f"x0 = {first}"]
    lines += [f"x{i + 1} = " + step.format(i=i, small=1 / steps, factor=1 + 1 / (i + 1)) for i in range(steps)]
    return "\n".join([*lines, f"output x{steps}", ""])


def run(program: str, *arguments: str) -> tuple[float, str]:
    """Its CPU seconds, and what it prints."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output(
        [Path(os.environ["HAGANE_BIN"]) / program, *arguments],
        text=True,
        env=os.environ | {"HAGANE_CACHE_DIR": "off"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES)),
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, output


def run_hir(shape: str, ops: int, *flags: str) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.hir"
        path.write_text(hir_text(shape, ops))
        return run("hagane", "run", str(path), "--threads", "1", *flags)


def time_ways(shape: str, ops: int) -> list[float]:
    runs = [run("graph_scaling", shape, way, str(ops)) for way in WAYS]
    for numbers in zip(*(map(float, output.split()) for _, output in runs), strict=True):
        if not math.isclose(min(numbers), max(numbers), rel_tol=1e-2):
            raise SystemExit(f"{shape} of {ops} ops: the ways disagree: {numbers}")
    return [seconds for seconds, _ in runs] + ([run_hir(shape, ops)[0]] if shape in HIR_STEPS else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--ops", nargs="+", type=int, default=[10_000, 100_000])
    options = parser.parse_args()
    print(f"| Shape | {' | '.join(WAYS)} | `.hir` |\n|---|--:|--:|--:|--:|")
    for shape in options.shapes:
        columns = zip(*(time_ways(shape, ops) for ops in options.ops), strict=True)
        cells = [", ".join(f"{seconds:.1f}" for seconds in column) for column in columns]
        print(f"| {shape} | {' | '.join(cells)} |{'' if shape in HIR_STEPS else ' |'}", flush=True)


if __name__ == "__main__":
    main()
