"""The figures of one run of measure.py, and the ratios that follow from them."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

PEERS = ["eager", "inductor", "inductor-max", "onnxruntime"]
OURS = ["hagane", "hagane-max"]
TRACING = "aot_eager"  # its first call is what PyTorch spends before any backend starts
TOLERANCE = 1e-4


@dataclass
class Timing:
    """One contender on one workload."""

    problem: str = ""  # why it has no figures
    first_call: float = 0.0
    error: float | None = None  # relative to eager; None if it is not finite
    aten_calls: int = 0  # arithmetic that PyTorch did, and not the contender
    rounds: list[float] = field(default_factory=list)  # the median seconds of a call in each

    @property
    def is_right(self) -> bool:
        return not self.problem and self.error is not None and self.error <= TOLERANCE

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


@dataclass
class Row:
    """One workload."""

    name: str
    group: str
    flops: int = 0
    bytes: int = 0  # that any implementation has to read or write
    peak_flops: float = 0.0  # a second, measured beside this workload
    peak_bandwidth: float = 0.0  # of reading that many bytes, from whichever level of memory holds them
    timings: dict[str, Timing] = field(default_factory=dict)

    def fastest(self, contenders: Sequence[str]) -> str | None:
        right = [name for name in contenders if name in self.timings and self.timings[name].is_right]
        return min(right, key=lambda name: self.timings[name].seconds, default=None)

    def speedup(self, ours: Sequence[str], peers: Sequence[str]) -> float | None:
        """The fastest right one of `ours` over the fastest right one of `peers`, round by round. Wrong counts 0."""
        mine, theirs = self.fastest(ours), self.fastest(peers)
        if theirs is None or not any(name in self.timings for name in ours):
            return None
        if mine is None:
            return 0.0
        pairs = zip(self.timings[mine].rounds, self.timings[theirs].rounds, strict=True)
        return statistics.median(their_time / my_time for my_time, their_time in pairs)


@dataclass
class Run:
    machine: str
    rows: list[Row] = field(default_factory=list)

    @property
    def peak_flops(self) -> float:
        return max(row.peak_flops for row in self.rows)

    def share_of_peak(self, row: Row) -> tuple[float, str] | None:
        """Our fastest mode against whichever of the two limits is the tighter for the workload."""
        if (best := row.fastest(OURS)) is None:
            return None
        floor, limit = max((row.flops / self.peak_flops, "FMA"), (row.bytes / row.peak_bandwidth, "bandwidth"))
        return floor / row.timings[best].seconds, limit

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        data = json.loads(text)
        for row in data["rows"]:
            row["timings"] = {name: Timing(**timing) for name, timing in row["timings"].items()}
        return cls(data["machine"], [Row(**row) for row in data["rows"]])
