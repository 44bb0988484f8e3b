"""Times the PyTorch backend on a GPU beside eager and Inductor, each checked against eager.

A contender whose name ends in -graphs runs with mode="reduce-overhead". Results are written as they come.
"""

import argparse
import contextlib
import os
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bench.gpu.contender import Job
from bench.gpu.results import CONTENDERS, REPLAYING, markdown
from bench.gpu.workers import Failed, Pool
from bench.gpu.workloads import ENTRIES, MEMORY
from bench.results import Row, Run

DTYPES = ["float32", "bfloat16"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__, epilog=" ".join(ENTRIES))
    groups = ", ".join(dict.fromkeys(entry.group for entry in ENTRIES.values()))
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"workloads, with wildcards, or groups: {groups}")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--tf32", action="store_true", help="allow it in matmuls, as it is in convolutions by default")
    parser.add_argument("--profile", nargs="+", choices=CONTENDERS, default=[], help="list their slowest kernels")
    parser.add_argument("--graphs", action="store_true", help="keep Hagane's graphs and CUDA C, in graphs.tar.gz")
    parser.add_argument("--compile-seconds", type=float, default=600, help="what is not begun by then is left out")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16), help="processes that compile")
    parser.add_argument("--output", type=Path, default=Path("results"), help="for gpu.md, gpu.json and profile.txt")
    options = parser.parse_args()
    options.names = [
        name
        for name, entry in ENTRIES.items()
        if any(pattern == entry.group or fnmatchcase(name, pattern) for pattern in options.patterns)
    ]
    if not options.names:
        parser.error("no workload has such a name")
    return options


def plan(options: argparse.Namespace, dumps: Path) -> dict[Job, Row]:
    jobs = {}
    for dtype in options.dtypes:
        for name in options.names:
            row = Row(f"{name}, {dtype}", ENTRIES[name].group)
            for contender in options.contenders:
                dump = dumps / f"{name}-{dtype}" if options.graphs and contender == "hagane" else None
                if row.group != MEMORY or not contender.endswith(REPLAYING):
                    jobs[Job(name, dtype, contender, options.tf32, dump)] = row
    return jobs


def compile_all(pool: Pool, jobs: dict[Job, Row], wanted: Sequence[Job], deadline: float) -> None:
    longest_first = sorted(wanted, key=lambda job: (job.contender == "eager", -ENTRIES[job.workload].effort))
    for job, checked in pool.prepare(longest_first, deadline):
        jobs[job].timings[job.contender] = checked
        jobs[job].bytes = checked.bytes or jobs[job].bytes
        if checked.problem or checked.error is None or checked.error > checked.allowed:
            print(f"{job}: {checked.problem or f'its error is {checked.error:.2g}, beyond {checked.allowed:.2g}'}")


def time_all(pool: Pool, jobs: dict[Job, Row], run: Run, output: Path) -> list[Job]:
    """Gives those that died with another's process."""
    lost = []
    for job, row in jobs.items():
        timing = row.timings.get(job.contender)
        if timing is None or timing.problem or timing.rounds:
            continue
        if (worker := pool.holder(job)) is None:
            lost.append(job)
            continue
        try:
            timing.rounds = worker.ask("time", job)
        except Failed as failure:
            timing.problem = str(failure)
            print(f"{job}: {failure}")
        (output / "gpu.json").write_text(run.to_json())
        (output / "gpu.md").write_text(markdown(run))
    return lost


def profile_all(pool: Pool, jobs: Sequence[Job], output: Path) -> None:
    """After all timing, since the profiler slows every later launch."""
    workers = pool.living()
    for worker in workers:
        worker.send("warm profiler")
    for worker in workers:
        with contextlib.suppress(Failed):
            worker.answer()
    with (output / "profile.txt").open("w") as file:
        for job in jobs:
            try:
                text = holder.ask("profile", job) if (holder := pool.holder(job)) else f"{job}: it is not compiled"
            except Failed as failure:
                text = f"{job}: {failure}"
            for stream in (file, sys.stdout):
                print(text + "\n", file=stream, flush=True)


def keep_graphs(dumps: Path, output: Path) -> None:
    with tarfile.open(output / "graphs.tar.gz", "w:gz", compresslevel=2) as archive:
        for path in sorted([*dumps.rglob("*captured.hir"), *dumps.rglob("*cuda.cu")]):
            archive.add(path, path.relative_to(dumps))


def measure(options: argparse.Namespace, pool: Pool, dumps: Path) -> bool:
    start = time.monotonic()
    deadline = start + options.compile_seconds
    jobs = plan(options, dumps)
    run = Run("", list({row.name: row for row in jobs.values()}.values()))
    compile_all(pool, jobs, list(jobs), deadline)
    print(f"compiled and checked in {time.monotonic() - start:.0f} s")
    if options.graphs:
        keep_graphs(dumps, options.output)
    if not pool.living():
        return False
    run.machine, bandwidth = pool.living()[0].ask("describe")
    for row in run.rows:
        row.peak_bandwidth = bandwidth
    while (lost := time_all(pool, jobs, run, options.output)) and time.monotonic() < deadline:
        compile_all(pool, jobs, lost, deadline)
    print(markdown(run))
    if options.profile:
        profile_all(pool, [job for job in jobs if job.contender in options.profile], options.output)
    print(f"all in {time.monotonic() - start:.0f} s")
    return all(row.fastest([job.contender]) for job, row in jobs.items())


def main() -> int:
    options = parse_arguments()
    options.output.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Pool(options.jobs, Path(scratch) / "caches")) as pool,
    ):
        return 0 if measure(options, pool, Path(scratch) / "dumps") else 1


if __name__ == "__main__":
    sys.exit(main())
