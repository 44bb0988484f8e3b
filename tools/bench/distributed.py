"""Measures training on several ranks of this machine, each of one thread, and prints Markdown tables.

`speed` trains the demo's GPT beside PyTorch's DDP on gloo. The contenders take turns, and a figure is the median of
the rounds' medians. `link` does so between two network namespaces at 1 Gbit/s, and needs root.
`memory` gives the peak of four ranks on 24 blocks.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.mpirun import mpirun, two_hosts
from bench.programs import BIN

RANKS = str(BIN / "hagane_ranks")
ROOT = Path(__file__).resolve().parents[2]
BATCH = 12


def figures(command: list[str]) -> list[float]:
    return [float(word) for word in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()]


def pytorch_rank(steps: int, store: str) -> None:
    import torch

    rank, ranks = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    twin = runpy.run_path(str(ROOT / "examples/char_gpt/model.py"))
    config = twin["Config"]()
    model = twin["Model"](config)
    optimizer = twin["make_optimizer"](model)
    if ranks > 1:
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    tokens, targets = torch.randint(config.vocabulary, (2, BATCH, config.context))
    seconds = []
    for _ in range(steps + 3):
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), twin["MAX_GRADIENT_NORM"])
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        print(statistics.median(seconds[3:]))
    if ranks > 1:
        torch.distributed.destroy_process_group()


def speed(rounds: int, steps: int) -> None:
    def hagane(stage: int, overlap: bool = True) -> list[str]:
        return [RANKS, "speed", str(stage), str(int(overlap)), str(steps)]

    pytorch = [sys.executable, "-m", "bench.distributed", "pytorch-rank", "--steps", str(steps), "--store"]
    contenders = {
        "Hagane, no wrapper": (1, hagane(-1)),
        "Hagane, DDP": (2, hagane(0)),
        "Hagane, DDP without overlap": (2, hagane(0, overlap=False)),
        "Hagane, stage 2": (2, hagane(2)),
        "Hagane, stage 3": (2, hagane(3)),
        "PyTorch, no wrapper": (1, pytorch),
        "PyTorch, DDP on gloo": (2, pytorch),
    }
    results: dict[str, list[list[float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (ranks, command) in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                store = [f"{folder}/store"] if command is pytorch else []
                results[name].append(figures([*mpirun(ranks, "hwthread"), *command, *store]))
            print(name, results[name][-1], file=sys.stderr)

    print("| | Ranks | Step, ms | Samples a second | Against one rank | Least wait, ms | Mean wait, ms |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    alone = 0.0
    for name, (ranks, _) in contenders.items():
        seconds, *waits = map(statistics.median, zip(*results[name], strict=True))
        alone = seconds if ranks == 1 else alone
        cells = [f"{wait * 1e3:.2f}" for wait in waits] if waits and ranks > 1 else ["", ""]
        rates = f"{ranks * BATCH / seconds:.0f} | {ranks * alone / seconds:.2f}"
        print(f"| {name} | {ranks} | {seconds * 1e3:.1f} | {rates} | {' | '.join(cells)} |")


def link(rounds: int, steps: int) -> None:
    print("| | Step, ms | Least wait, ms | Mean wait, ms |\n|---|--:|--:|--:|")
    with two_hosts("1gbit") as (_, launcher):
        for name, overlap in [("DDP", "1"), ("DDP without overlap", "0")]:
            results = [figures([*launcher, RANKS, "speed", "0", overlap, str(steps)]) for _ in range(rounds)]
            cells = [f"{statistics.median(column) * 1e3:.1f}" for column in zip(*results, strict=True)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def memory(compiled: str) -> None:
    print("| | Peak, MiB | Bytes a parameter | Of DDP's |\n|---|--:|--:|--:|")
    of_ddp = 0.0
    for stage in range(4):
        weights, peak = figures([*mpirun(4), RANKS, "memory", str(stage), compiled])
        of_ddp = of_ddp or peak
        name = f"Stage {stage}" if stage else "DDP"
        print(f"| {name} | {peak / 2**20:.0f} | {4 * peak / weights:.1f} | {peak / of_ddp:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "link", "memory", "pytorch-rank"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--compiled", choices=["step", "model", "nothing"], default="step")
    parser.add_argument("--store", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.rounds, arguments.steps)
    elif arguments.what == "link":
        link(arguments.rounds, arguments.steps)
    elif arguments.what == "memory":
        memory(arguments.compiled)
    else:
        pytorch_rank(arguments.steps, arguments.store)


if __name__ == "__main__":
    main()
