"""A run as an SVG chart: for each workload, a bar from parity to Hagane's speed-up, on a logarithmic scale."""

import math
from dataclasses import dataclass
from html import escape

from bench.results import OURS, PEERS, Run

WIDTH = 760
LEFT, RIGHT, TOP = 225, 705, 84  # of the plot
BAR, ROW, GROUP_GAP = 11, 29, 10
INK, FAINT, GRID = "#1f2328", "#59636e", "#d8dee4"


@dataclass(frozen=True)
class Series:
    label: str
    color: str
    ours: list[str]
    peers: list[str]


SERIES = [
    Series("Default mode over default Inductor", "#0969da", ["hagane"], ["inductor"]),
    Series("Best mode over the fastest peer", "#d4760a", OURS, PEERS),
]


def text(x: float, y: float, words: str, color: str = INK, anchor: str = "start", size: int = 12) -> str:
    style = f'fill="{color}" text-anchor="{anchor}" font-size="{size}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{color}"/>'


def svg(run: Run) -> str:
    shown = [it for it in SERIES if any(row.speedup(it.ours, it.peers) is not None for row in run.rows)]
    ratios = [[row.speedup(series.ours, series.peers) for series in shown] for row in run.rows]
    powers = [math.log2(value) for values in ratios for value in values if value]
    low, high = math.floor(min([-0.5, *powers])), math.ceil(max([1, *powers]))

    def position(value: float) -> float:
        return LEFT + (math.log2(value) - low) / (high - low) * (RIGHT - LEFT)

    parity = position(1)
    marks = []
    y = TOP - GROUP_GAP
    group = None
    for row, values in zip(run.rows, ratios, strict=True):
        if row.group != group:
            group = row.group
            y += GROUP_GAP
            marks.append(text(12, y + BAR + 4, group, FAINT))
        marks.append(text(LEFT - 8, y + BAR + 4, row.name, anchor="end"))
        for i, (series, value) in enumerate(zip(shown, values, strict=True)):
            if value is None:
                continue
            start, end = sorted([parity, position(value or 1)])
            marks.append(box(start, y + i * (BAR + 1), end - start, BAR, series.color))
            marks.append(text(end + 4, y + i * (BAR + 1) + BAR - 2, f"{value:.2f}x" if value else "failed", size=10))
        y += ROW

    frame = [box(0, 0, WIDTH, y + 28, "#ffffff"), text(12, 24, "Hagane's speed-up (further right is better)", size=15)]
    frame.append(text(12, 42, run.machine, FAINT, size=11))
    for i, series in enumerate(shown):
        frame += [box(LEFT + 260 * i, 56, BAR, BAR, series.color), text(LEFT + 260 * i + 16, 66, series.label)]
    for power in range(low, high + 1):
        x = position(2.0**power)
        frame.append(box(x - 0.5, TOP - 6, 1, y - TOP + 6, GRID if power else INK))
        frame.append(text(x, y + 16, f"{2.0**power:g}x", FAINT, "middle"))

    start_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 28}" viewBox="0 0 {WIDTH} {y + 28}"'
        ' font-family="Helvetica, Arial, sans-serif">'
    )
    return "\n".join([start_tag, *frame, *marks, "</svg>"]) + "\n"
