"""What has been compiled, and what was left to PyTorch."""

from collections import Counter, deque
from dataclasses import dataclass, field

from hagane import _core

MAX_GRAPHS = 10_000


@dataclass(frozen=True)
class Fallback:
    op: str
    reason: str
    place: str  # "model.py:41", or empty

    def __str__(self) -> str:
        return f"{self.op}: {self.reason}" + (f" ({self.place})" if self.place else "")


@dataclass
class GraphReport:
    name: str  # Dynamo's id for the compile: frame, then recompile
    kind: str  # "inference", "forward" or "backward"
    programs: int = 0
    kernels: int = 0
    new_kernels: int = 0  # the distinct ones that LLVM or NVRTC compiled
    disk_kernels: int = 0  # the distinct ones that the disk cache had
    tuned_kernels: int = 0  # the distinct ones whose schedule is not the heuristic's
    seconds: float = 0.0  # in Hagane, without Dynamo's and AOTAutograd's tracing
    fallbacks: list[Fallback] = field(default_factory=list)
    peak_bytes: int = 0  # the most that one of its programs allocates, beyond its inputs
    largest_buffers: list[str] = field(default_factory=list)  # at that peak

    def __str__(self) -> str:
        tuned = f", {self.tuned_kernels} tuned" if self.tuned_kernels else ""
        summary = (
            f"graph {self.name}, {self.kind}: {counted(self.programs, 'program')}, {counted(self.kernels, 'kernel')} "
            f"({self.new_kernels} new, {self.disk_kernels} from disk{tuned}), "
            f"{counted(len(self.fallbacks), 'fallback')}, compiled in {self.seconds:.3f} s"
        )
        repeats = Counter(self.fallbacks).items()
        lines = [summary, *(f"  fallback{f' x{n}' if n > 1 else ''} {item}" for item, n in repeats)]
        if self.largest_buffers:
            lines += [f"  peak memory {_core.byte_size(self.peak_bytes)}", *(f"    {x}" for x in self.largest_buffers)]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Report:
    graphs: tuple[GraphReport, ...]

    @property
    def fallbacks(self) -> list[Fallback]:
        return [fallback for graph in self.graphs for fallback in graph.fallbacks]

    def __repr__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "nothing has been compiled"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


history: deque[GraphReport] = deque(maxlen=MAX_GRAPHS)


def explain() -> Report:
    """The graphs compiled since the last `torch.compiler.reset()`, with their kernels, compile times and fallbacks."""
    return Report(tuple(history))
