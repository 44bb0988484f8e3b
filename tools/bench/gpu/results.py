"""The figures of a run on a GPU, and their tables."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from bench.gpu.workloads import MEMORY
from bench.results import TOLERANCE, Row, Run, Timing
from bench.tables import present, ratio, table

REPLAYING = "-graphs"  # mode="reduce-overhead"
INDUCTOR = ["inductor", "inductor" + REPLAYING]
HAGANE = ["hagane", "hagane" + REPLAYING]
CONTENDERS = ["eager", *INDUCTOR, *HAGANE]
COMPARISONS = {
    "Over eager": (HAGANE, ["eager"]),
    "Over Inductor": (HAGANE[:1], INDUCTOR[:1]),
    "Best over Inductor's best": (HAGANE, INDUCTOR),
}


@dataclass
class Checked(Timing):
    allowed: float = TOLERANCE
    bytes: int = 0  # of the inputs and the results

    @property
    def is_right(self) -> bool:
        return not self.problem and bool(self.rounds) and self.error is not None and self.error <= self.allowed


def cell(row: Row, contender: str) -> str:
    timing = row.timings.get(contender)
    if timing is None or not timing.rounds:
        return "" if timing is None else "failed" if timing.problem else "not timed"
    text = f"{timing.seconds * 1e6:.0f}"
    if row.group == MEMORY:
        text += f" ({row.bytes / timing.seconds / row.peak_bandwidth:.0%})"
    if not timing.is_right:
        return f"wrong ({text})"
    return f"**{text}**" if contender == row.fastest(CONTENDERS) else text


def call_times(title: str, rows: Sequence[Row]) -> str:
    contenders = present(Run("", list(rows)), CONTENDERS)
    speedups = {name: [row.speedup(*sides) for row in rows] for name, sides in COMPARISONS.items()}
    speedups = {name: column for name, column in speedups.items() if any(x is not None for x in column)}
    lines = [
        [row.name, *(cell(row, name) for name in contenders), *(ratio(column[i]) for column in speedups.values())]
        for i, row in enumerate(rows)
    ]
    known = ([x for x in column if x is not None] for column in speedups.values())
    means = [ratio(statistics.geometric_mean(column) if min(column) > 0 else 0.0) for column in known]
    return table([title, *contenders, *speedups], [*lines, ["geometric mean", *[""] * len(contenders), *means]])


def first_calls(rows: Sequence[Row]) -> str:
    contenders = present(Run("", list(rows)), [INDUCTOR[0], HAGANE[0]])

    def seconds(row: Row, name: str) -> str:
        return f"{row.timings[name].first_call:.1f}" if row.fastest([name]) else ""

    lines = ([row.name, *(seconds(row, name) for name in contenders)] for row in rows)
    return table(["Seconds of the first call, on one core", *contenders], lines)


def markdown(run: Run) -> str:
    kernels, others = ([row for row in run.rows if (row.group == MEMORY) == wanted] for wanted in (True, False))
    parts = [f"{run.machine}. A copy reads and writes {run.rows[0].peak_bandwidth / 1e9:.0f} GB/s."]
    parts += [call_times("Microseconds a call", others), first_calls(others)] if others else []
    parts += [call_times("Microseconds on the GPU (share of a copy's bandwidth)", kernels)] if kernels else []
    return "\n\n".join(parts) + "\n"
