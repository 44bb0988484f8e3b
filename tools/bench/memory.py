"""Measures the most memory that a training step takes beyond its model and inputs, in eager PyTorch and compiled.

Run it as `make bench-memory`. Each figure comes from a process of its own, in which every large block is a mapping that
goes back to the system when it is freed. It is the growth of the resident set during a step, plus the large blocks
that compiling and earlier steps have kept, such as cached arenas.
"""

import ctypes
import gc
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from bench.contender import as_step, compiled
from bench.tables import table
from bench.workloads import WORKLOADS, Workload, normal, small_gpt

CONTENDERS = ["eager", "hagane"]
STEPS = {name: make for name, (_, make) in WORKLOADS.items() if name.endswith("_train")}
STEPS["long_gpt_train"] = lambda: small_gpt(2, 1024)
LARGE_BLOCK = 1 << 14


class MallocInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 4), ("mapped_bytes", ctypes.c_size_t), ("after", ctypes.c_size_t * 5)]


def settle() -> int:
    """Gives what is free back to the system. Returns the bytes in large blocks."""
    library = ctypes.CDLL(None)
    library.mallinfo2.restype = MallocInfo
    gc.collect()
    library.malloc_trim(0)
    return int(library.mallinfo2().mapped_bytes)


def status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def step_of(work: Workload, contender: str) -> Callable[[], object]:
    model, inputs = work.model, work.draw_inputs()
    parameters = list(model.train().parameters()) if isinstance(model, nn.Module) else []
    seed = torch.randn_like(model(*inputs))
    step = as_step(model if contender == "eager" else compiled(model, contender, True), parameters, seed)
    return lambda: step(*inputs)


def peak_bytes(name: str, contender: str) -> int:
    torch.manual_seed(0)
    # What a compiler's threads take when they start is no part of a step.
    step_of(Workload(nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 4)), normal((5, 2))), contender)()
    torch.compiler.reset()  # or the sizes would turn dynamic
    step = step_of(STEPS[name](), contender)
    at_first = settle()
    step()
    kept = settle() - at_first
    Path("/proc/self/clear_refs").write_text("5")  # forgets the highest mark so far
    resident = status("VmRSS")
    step()
    return kept + status("VmHWM") - resident


def line(name: str) -> list[str]:
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(LARGE_BLOCK)}
    command = [sys.executable, "-m", "bench.memory", name]
    eager, ours = (int(subprocess.check_output([*command, it], env=environment).split()[-1]) for it in CONTENDERS)
    return [name, f"{eager / 2**20:.1f}", f"{ours / 2**20:.1f}", f"{ours / eager:.2f}"]


def main() -> None:
    match sys.argv[1:]:
        case [name, contender] if name in STEPS and contender in CONTENDERS:
            print(peak_bytes(name, contender))
        case names if set(names) <= set(STEPS):
            print(table(["Peak MiB of a step", *CONTENDERS, "Ratio"], map(line, names or STEPS)))
        case _:
            sys.exit(f"give any of these workloads, or none for all: {', '.join(STEPS)}")


if __name__ == "__main__":
    main()
