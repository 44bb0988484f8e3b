"""Sorting, order statistics and searching. Equal elements always keep their order."""

from functools import partial

import torch

from hagane import _core
from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Operand, Size, Unsupported, Value, pointwise, where

MAX_SEARCH_STEPS = 40  # for a sequence whose length is a symbol
MAX_COMPARED_MEMBERS = 256  # beyond which `isin` sorts and searches


def ordered(x: Value, dim: int, descending: bool = False, count: Size | None = None) -> tuple[Value, Value]:
    """The first `count` values in that order, and where they were."""
    x = x.at_least_1d()
    axis = x.axis(dim)
    positions = x.emit("argsort", axis=axis, descending=descending, size=x.shape[axis] if count is None else count)
    return x.gather([axis], positions), positions


@lowers(aten.sort.default)
def sort(_call: Call, x: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    return ordered(x, dim, descending)


@lowers(aten.sort.stable)
def stable_sort(_call: Call, x: Value, *, stable: bool | None, dim: int, descending: bool) -> tuple[Value, Value]:
    return ordered(x, dim, descending)


@lowers(aten.topk)
def topk(_call: Call, x: Value, count: Size, dim: int, largest: bool, _sorted: bool) -> tuple[Value, Value]:
    return ordered(x, dim, largest, count if x.rank else 1)


@lowers(aten.kthvalue.default)
def kthvalue(_call: Call, x: Value, k: Size, dim: int, _keepdim: bool) -> list[Value]:
    return [part.slice(dim, k - 1, 1) for part in ordered(x, dim, count=k)]


def require_elements(x: Value, dim: int) -> Value:
    if x.rank and x.shape[dim] == 0:
        raise Unsupported("it needs at least one element")
    return x.at_least_1d()


def median(skips_nans: bool, call: Call, x: Value, dim: int | None = None, _keepdim: bool = False) -> object:
    """The lower of the middle two. NaNs sort last, so the first of them lies just past the numbers."""
    if dim is None and x.count == 0 and x.is_float:
        return call.full(torch.nan)
    row = require_elements(x.flatten() if dim is None else x, dim or 0)
    axis = row.axis(dim or 0)
    size = row.shape[axis]
    numbers = (~row.isnan()).to(torch.int64).reduce("sum", axis)
    if skips_nans:
        place = where(numbers.eq(0), (size - 1) // 2, (numbers - 1) / 2)
    else:
        place = where(numbers < size, numbers, (size - 1) // 2)
    value, position = (part.gather([axis], place) for part in ordered(row, axis))
    return value if dim is None else (value, position)


lowers(aten.median.default, aten.median.dim)(partial(median, False))
lowers(aten.nanmedian.default, aten.nanmedian.dim)(partial(median, True))


def starts_run(x: Value, axis: int) -> Value:
    """Whether each element differs from the one before it."""
    first = _core.minimum(x.shape[axis], 1)
    rest = x.shape[axis] - first
    return x.slice(axis, first, rest).ne(x.slice(axis, 0, rest)).pad(axis, first, 0, True).expand(x.shape)


@lowers(aten.mode.default)
def mode(_call: Call, x: Value, dim: int, _keepdim: bool) -> tuple[Value, Value]:
    """The least of the most frequent values, at the last of its positions."""
    values, positions = ordered(require_elements(x, dim), dim)
    axis = values.axis(dim)
    run_lengths = values.positions(axis) - run_starts(starts_run(values, axis), axis)
    place = run_lengths.reduce("argmax", axis)
    return values.gather([axis], place), positions.gather([axis], place)


def run_starts(starts: Value, axis: int) -> Value:
    return starts.to(torch.uint8).emit("cumargmax", axis=axis)


def bisect(sequence: Value, targets: Value, right: bool) -> Value:
    """Along the last axis of both. It probes what eager does, so that the two agree on NaNs and on disorder."""
    size = sequence.shape[-1]
    if not _core.prove_le(1, size):  # then there must be something to probe in vain
        sequence = sequence.pad(-1, 0, 1)
    low = targets.builder.full(targets.shape, 0, torch.int64)
    high = low.full_like(size)
    for _ in range(size.bit_length() if isinstance(size, int) else MAX_SEARCH_STEPS):
        middle = pointwise("shr", low + high, 1)
        probe = sequence.gather([sequence.rank - 1], middle.minimum(sequence.shape[-1] - 1))
        onwards = ~(probe > targets if right else probe >= targets) & (low < high)
        low, high = where(onwards, middle + 1, low), where(onwards, high, middle)
    return low


@lowers(aten.searchsorted)
def searchsorted(
    call: Call,
    sequence: Value,
    targets: Operand,
    *,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Value | None,
) -> Value:
    if side not in (None, "left", "right") or (right and side == "left") or sequence.rank == 0:
        raise Unsupported("its arguments contradict each other")
    if sorter is not None:
        sequence = sequence.gather([sequence.rank - 1], sorter)
    dtype = call.promoted_dtype()
    targets = call.builder.tensor(targets, dtype)
    rows = targets.flatten() if sequence.rank == 1 else targets
    return bisect(sequence.to(dtype), rows, right or side == "right").reshape(targets.shape)


@lowers(aten.bucketize)
def bucketize(call: Call, targets: Operand, boundaries: Value, *, out_int32: bool, right: bool) -> Value:
    if boundaries.rank != 1:
        raise Unsupported("the boundaries must be a vector")
    return searchsorted(call, boundaries, targets, out_int32=out_int32, right=right, side=None, sorter=None)


@lowers(aten.isin)
def isin(call: Call, elements: Operand, members: Operand, *, assume_unique: bool, invert: bool) -> Value:
    dtype = call.promoted_dtype()
    wanted, known = (call.builder.tensor(x, dtype).flatten() for x in (elements, members))
    if isinstance(known.count, int) and known.count > MAX_COMPARED_MEMBERS:
        known = ordered(known, 0)[0]
        # A search would run on past the NaNs at the end.
        numbers = where(known.isnan(), torch.inf, known) if known.is_float else known
        found = known.gather([0], bisect(numbers, wanted, False).minimum(known.count - 1)).eq(wanted)
    else:
        found = wanted.unsqueeze(1).eq(known).reduce("amax", 1)
    return (~found if invert else found).reshape(call.shape)
