"""A run as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from bench.results import OURS, PEERS, TRACING, Row, Run

COMPARISONS = [
    ("hagane over inductor", ["hagane"], ["inductor"]),
    ("Best hagane over best peer", OURS, PEERS),
    ("Best peer over eager", PEERS, ["eager"]),
]


def table(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = ["| " + " | ".join(line) + " |" for line in [heading, *lines]]
    return "\n".join([cells[0], "|---|" + "--:|" * (len(heading) - 1), *cells[1:]])


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def milliseconds(row: Row, contender: str) -> str:
    timing = row.timings.get(contender)
    if timing is None:
        return ""
    if not timing.is_right:
        return "failed" if timing.problem else "wrong"
    value = timing.seconds * 1e3
    text = f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
    return f"**{text}**" if contender == row.fastest(PEERS + OURS) else text


def present(run: Run, contenders: Sequence[str]) -> list[str]:
    return [name for name in contenders if any(name in row.timings for row in run.rows)]


def call_times(run: Run) -> str:
    contenders = present(run, PEERS + OURS)

    def line(row: Row) -> list[str]:
        share = run.share_of_peak(row)
        times = [milliseconds(row, name) for name in contenders]
        return [row.name, *times, ratio(row.speedup(OURS, PEERS)), f"{share[0]:.0%} of {share[1]}" if share else ""]

    return table(["Milliseconds a call", *contenders, "Over best peer", "Share of peak"], map(line, run.rows))


def geometric_means(run: Run) -> str:
    def cell(group: str, ours: Sequence[str], peers: Sequence[str]) -> str:
        rows = [row for row in run.rows if group in ("all", row.group)]
        values = [value for row in rows if (value := row.speedup(ours, peers)) is not None]
        if not values:
            return ""
        return f"{ratio(statistics.geometric_mean(values) if min(values) > 0 else 0.0)} ({ratio(min(values))})"

    groups = [*dict.fromkeys(row.group for row in run.rows), "all"]
    lines = [[title, *(cell(group, ours, peers) for group in groups)] for title, ours, peers in COMPARISONS]
    return table(["Geometric mean (worst)", *groups], [line for line in lines if line[-1]])


def first_calls(run: Run) -> str:
    contenders = present(run, [TRACING, *PEERS[1:], *OURS])

    def seconds(rows: Sequence[Row], name: str, beyond: str | None = None) -> str:
        if not all(row.fastest([name]) and (beyond is None or row.fastest([beyond])) for row in rows):
            return ""
        times = (row.timings[name].first_call - (row.timings[beyond].first_call if beyond else 0) for row in rows)
        return f"{sum(times):.2f}"

    lines = [[row.name, *(seconds([row], name) for name in contenders)] for row in run.rows]
    lines.append(["all", *(seconds(run.rows, name) for name in contenders)])
    if TRACING in contenders:
        traced = [seconds(run.rows, name, TRACING) if name != "onnxruntime" else "" for name in contenders]
        lines.append([f"all, beyond tracing ({TRACING})", *traced])
    return table(["Seconds of the first call", *contenders], lines)


def markdown(run: Run) -> str:
    bandwidths = sorted(row.peak_bandwidth / 1e9 for row in run.rows)
    peaks = (
        f"Measured peaks: {run.peak_flops / 1e9:.0f} GFLOP/s, and reads at {bandwidths[0]:.0f} to "
        f"{bandwidths[-1]:.0f} GB/s by the size of a workload's data."
    )
    return "\n\n".join([f"{run.machine}.\n{peaks}", call_times(run), geometric_means(run), first_calls(run)]) + "\n"
