"""Measures what checkpoints, offloading and memory budgets do to the memory and the time of one training step.

Run it as `make bench-recomputation`. The model is blocks of Linear(512, 2048), GELU and Linear(2048, 512). Each way has
a process of its own, in which the weights and their gradients exist beforehand, so the growth of the resident set is
what the activations take. Results add up in the output folder, where the chart is drawn from all of them.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.checkpoint import checkpoint

from bench.chart import FAINT, GRID, INK, box, text
from bench.memory import LARGE_BLOCK, settle, status
from bench.programs import BIN
from bench.tables import table

MIB = 2**20
UNITS = {"B": 1, "KiB": 2**10, "MiB": MIB, "GiB": 2**30}
PYTORCH = ["eager", "eager-checkpoint", "backend-checkpoint"]
OURS = [f"{saving}-{part}" for saving in ("plain", "checkpoint", "offload") for part in ("step", "model", "nothing")]
USUAL = [*PYTORCH, "plain-step", "checkpoint-step", "checkpoint-model", "checkpoint-nothing", "offload-step"]
USUAL += [f"budget-{mebibytes}" for mebibytes in (1000, 600, 300, 200, 140)]


@dataclass
class Result:
    measured: int
    planned: int  # 0 without a plan
    seconds: float
    error: float  # the largest of any gradient, against the first way's, as a share of its largest element
    digest: str  # of the gradients' bits


def model_of(blocks: int) -> nn.Sequential:
    return nn.Sequential(*(nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range(blocks)))


def serve_pytorch(folder: Path, way: str, steps: int) -> None:
    state = load_file(folder / "model.safetensors")
    source = state.pop("input").clone()
    model = model_of(len(state) // 4)
    model.load_state_dict(state)
    gradients = {name: torch.zeros_like(parameter) for name, parameter in model.named_parameters()}
    for name, parameter in model.named_parameters():
        parameter.grad = gradients[name]

    def forward(x: torch.Tensor) -> torch.Tensor:
        for block in model:
            x = block(x) if way == "eager" else checkpoint(block, x, use_reentrant=False)
        return x.square().mean()

    function = torch.compile(forward, backend="hagane", dynamic=False) if way == "backend-checkpoint" else forward
    function(source[:8]).backward()  # imports and threads are no part of a step
    settle()
    Path("/proc/self/clear_refs").write_text("5")
    resident, seconds = status("VmRSS"), []
    for _ in range(steps):
        model.zero_grad(set_to_none=False)
        start = time.perf_counter()
        function(source).backward()
        seconds.append(time.perf_counter() - start)
    print(status("VmHWM") - resident, min(seconds))
    save_file(gradients, folder / "gradients.safetensors")


def command_for(folder: Path, way: str, steps: int) -> list[str]:
    if way in PYTORCH:
        return [sys.executable, "-m", "bench.recomputation", "--serve", str(folder), "--steps", str(steps), way]
    saving, part = way.split("-")
    settings = ["plain", "step", str(int(part) * MIB)] if saving == "budget" else [saving, part, "0"]
    return [str(BIN / "hagane_activations"), str(folder), *settings, str(steps)]


def measure(folder: Path, way: str, steps: int, reference: Path) -> Result:
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(LARGE_BLOCK)}
    output = subprocess.check_output(command_for(folder, way, steps), text=True, env=environment)
    measured, seconds = output.split()[:2]
    peaks = [float(size) * UNITS[unit] for size, unit in re.findall(r"peak memory ([\d.]+) (\w+)", output)]
    found = load_file(folder / "gradients.safetensors")
    if not reference.exists():
        save_file(found, reference)
    errors = ((found[name] - it).abs().max() / it.abs().max() for name, it in load_file(reference).items())
    digest = hashlib.sha256((folder / "gradients.safetensors").read_bytes()).hexdigest()[:6]
    return Result(int(measured), int(max(peaks, default=0)), float(seconds), float(max(errors)), digest)


def svg(results: dict[str, Result]) -> str:
    """Time against budget, beside the ways that take no budget."""
    left, right, top, bottom = 60, 730, 50, 290
    budgets = sorted((int(way.split("-")[1]), it.seconds) for way, it in results.items() if way.startswith("budget"))
    others = {way: results[way] for way in ("eager", "plain-step", "checkpoint-step", "offload-step") if way in results}
    widest = 1.15 * max([size for size, _ in budgets] + [it.measured / MIB for it in others.values()])
    slowest = 1.15 * max([seconds for _, seconds in budgets] + [it.seconds for it in others.values()])

    def place(mebibytes: float, seconds: float) -> tuple[float, float]:
        return left + mebibytes / widest * (right - left), bottom - seconds / slowest * (bottom - top)

    marks = [box(0, 0, 760, 335, "#ffffff"), text(12, 24, "Time of a step against its memory budget", size=15)]
    marks.append(text((left + right) / 2, 326, "MiB: the budget (blue), or else as measured", FAINT, "middle"))
    for size in range(0, int(widest), 250):
        x, _ = place(size, 0)
        marks += [box(x - 0.5, top, 1, bottom - top, GRID), text(x, bottom + 16, str(size), FAINT, "middle")]
    for second in range(0, int(slowest) + 1, max(1, int(slowest) // 6)):
        _, y = place(0, second)
        marks += [box(left, y - 0.5, right - left, 1, GRID), text(left - 8, y + 4, f"{second} s", FAINT, "end")]
    points = [place(*budget) for budget in budgets]
    corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    marks.append(f'<polyline points="{corners}" fill="none" stroke="#0969da" stroke-width="2"/>')
    marks += [box(x - 3, y - 3, 6, 6, "#0969da") for x, y in points]
    for way, result in others.items():
        x, y = place(result.measured / MIB, result.seconds)
        label = "eager PyTorch" if way == "eager" else way.removesuffix("-step")
        below = -8 if way == "offload-step" else 20  # it lies right above the checkpoints
        marks += [box(x - 3, y - 3, 6, 6, "#d4760a"), text(x, y + below, label, INK, "middle")]
    start = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="335" font-family="Helvetica, Arial, sans-serif">'
    )
    return "\n".join([start, *marks, "</svg>"]) + "\n"


def line(way: str, result: Result) -> list[str]:
    planned = f"{result.planned / MIB:.0f}" if result.planned else ""
    return [way, f"{result.measured / MIB:.0f}", planned, f"{result.seconds:.1f}", f"{result.error:.0e}", result.digest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=USUAL, help=f"{', '.join(PYTORCH + OURS)}, or budget-MEBIBYTES")
    parser.add_argument("--blocks", type=int, default=24)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=2, help="the quickest counts")
    parser.add_argument("--output", type=Path, default=Path("build/bench-recomputation"))
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for way in options.ways:
        if way not in PYTORCH + OURS and not re.fullmatch(r"budget-\d+", way):
            parser.error(f"there is no way called {way!r}")
    if options.serve:
        return serve_pytorch(options.serve, options.ways[0], options.steps)

    output = options.output / f"{options.blocks}x{options.batch}"
    output.mkdir(parents=True, exist_ok=True)
    record = output / "results.json"
    results = {way: Result(**it) for way, it in json.loads(record.read_text()).items()} if record.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        tensors = model_of(options.blocks).state_dict() | {"input": torch.randn(options.batch, 512)}
        save_file(tensors, Path(folder) / "model.safetensors")
        for way in options.ways:
            results[way] = measure(Path(folder), way, options.steps, output / "gradients.safetensors")
            record.write_text(json.dumps({name: asdict(result) for name, result in results.items()}, indent=1))
    if any(way.startswith("budget") for way in results):
        (output / "budget.svg").write_text(svg(results))
    heading = ["Way", "Measured MiB", "Planned MiB", "Seconds", "Error of the gradients", "Their digest"]
    return print(table(heading, (line(*item) for item in results.items())))


if __name__ == "__main__":
    main()
