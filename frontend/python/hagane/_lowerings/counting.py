"""Histograms, distinct values and repetition by counts. Most have a size that depends on data."""

from typing import Any

import torch

from hagane._lowerings.masks import count_true, ranks, true_positions
from hagane._lowerings.sorting import ordered, starts_run
from hagane._nodes import aten
from hagane._registry import Call, counts, lowers
from hagane._value import Size, Unsupported, Value, where


def tally(bins: Size, places: Value, weights: Value) -> Value:
    return weights.builder.full([bins], 0, weights.dtype).scatter([0], weights, places, accumulate=True)


@counts(aten.bincount)
def count_bins(call: Call, x: Value, _weights: Value | None, at_least: Size) -> Value:
    x = x.to(torch.int64)
    return (call.checked(x, x >= 0, "the input must not be negative").reduce("amax") + 1).maximum(at_least)


@lowers(aten.bincount)
def bincount(call: Call, x: Value, weights: Value | None, _at_least: Size) -> Value:
    terms = call.cast(1 if weights is None else weights.with_sizes(x.shape, "there are {} weights for {} elements"))
    return call.with_count(tally(call.shape[0], x.to(torch.int64), terms), call.shape[0])


@lowers(aten.histc)
def histc(call: Call, x: Value, bins: int, low: float, high: float) -> Value:
    if not x.is_float or not -torch.inf < low <= high < torch.inf:
        raise Unsupported("it needs floats and a finite range")
    x = x.flatten()
    first, last = call.cast(low), call.cast(high)
    if low == high and x.count != 0:
        first, last = x.reduce("amin"), x.reduce("amax")
        first = call.checked(first, (abs(first) < torch.inf) & (abs(last) < torch.inf), "the range is not finite")
    spread = first.eq(last).to(x.dtype)
    first, last = first - spread, last + spread
    inside = (x >= first) & (x <= last)
    places = where(inside, (x - first) * bins / (last - first), 0).to(torch.int64).minimum(bins - 1)
    return tally(bins, places, inside.to(torch.int64))


@counts(aten.repeat_interleave.Tensor)
def count_repeats(call: Call, repeats: Value, *, output_size: Size | None) -> Value:
    return call.checked(repeats, repeats >= 0, "repeats cannot be negative").to(torch.int64).reduce("sum")


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(call: Call, repeats: Value, *, output_size: Size | None) -> Value:
    """Element i is the number of runs that end at or before i."""
    (total,) = call.shape
    ends = repeats.to(torch.int64).emit("cumsum", axis=0)
    ends = call.with_count(ends, total, "output_size is wrong, or the size is not that of what it meets")
    return tally(total + 1, ends, ends.full_like(1)).slice(0, 0, total).emit("cumsum", axis=0)


def runs(call: Call, values: Value, positions: Value | None) -> tuple[Value, Value, Value]:
    """The first value of each run, the run of each element that was at `positions`, and the lengths of the runs."""
    (count,) = call.shape
    starts = call.with_count(starts_run(values, 0), count)
    run = ranks(starts)
    unsorted = run if positions is None else run.full_like(0).scatter([0], run, positions)
    return values.gather([0], true_positions(starts, count)), unsorted, tally(count, run, run.full_like(1))


def as_asked(call: Call, results: tuple[Value, ...], *asked: bool) -> list[Value]:
    """What was not asked for is empty."""
    chosen = zip(results, (True, *asked), strict=False)
    return [
        x.reshape(call.shape_of(i)) if wanted else call.builder.full(call.shape_of(i), 0, torch.int64)
        for i, (x, wanted) in enumerate(chosen)
    ]


@counts(aten._unique, aten._unique2)
def count_distinct(_call: Call, x: Value, *_settings: Any) -> Value:
    return count_true(starts_run(ordered(x.flatten(), 0)[0], 0))


@lowers(aten._unique, aten._unique2)
def unique(call: Call, x: Value, _sorted: bool, *asked: bool) -> list[Value]:
    return as_asked(call, runs(call, *ordered(x.flatten(), 0)), *asked)


def as_sequence(x: Value, dim: int | None) -> Value:
    if dim is not None and (dim != 0 or x.rank != 1):  # for -1, tracing finds a shape that is not eager's
        raise Unsupported("it compares whole slices")
    return x.flatten()


@counts(aten.unique_consecutive)
def count_runs(_call: Call, x: Value, _inverse: bool, _lengths: bool, dim: int | None) -> Value:
    return count_true(starts_run(as_sequence(x, dim), 0))


@lowers(aten.unique_consecutive)
def unique_consecutive(call: Call, x: Value, inverse: bool, lengths: bool, dim: int | None) -> list[Value]:
    return as_asked(call, runs(call, as_sequence(x, dim), None), inverse, lengths)
