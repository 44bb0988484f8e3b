"""What lowerings take for granted of symbolic sizes. Tracing checks less than eager does, so each launch checks it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hagane import _core


def value_of(size: int | _core.Expr, symbols: Sequence[int]) -> int:
    return size if isinstance(size, int) else size.at(symbols)


@dataclass(frozen=True)
class Requirement:
    left: int | _core.Expr
    right: int | _core.Expr
    is_exact: bool  # or else `left` may be less
    complaint: str = field(compare=False)  # with a place for each side
    origin: _core.Origin = field(compare=False)

    def is_proved(self) -> bool:
        return self.left == self.right or (not self.is_exact and _core.prove_le(self.left, self.right))


def check(requirements: Iterable[Requirement], symbols: Sequence[int]) -> None:
    for it in requirements:
        left, right = value_of(it.left, symbols), value_of(it.right, symbols)
        if left != right and (it.is_exact or left > right):
            it.origin.fail(it.complaint.format(left, right))
