"""Ops that keep the elements where a mask is true. How many those are is counted first, by an earlier Program."""

import torch

from hagane import _core
from hagane._nodes import aten
from hagane._registry import Call, counts, lowers
from hagane._value import Shape, Size, Value, broadcast_shapes, where


def is_mask(index: Value) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def count_true(mask: Value) -> Value:
    return mask.to(torch.bool).to(torch.int64).reduce("sum").reshape(())


def ranks(mask: Value) -> Value:
    """For each true element, how many come before it in row-major order."""
    return (mask.to(torch.bool).flatten().to(torch.int64).emit("cumsum", axis=0) - 1).reshape(mask.shape)


def true_positions(mask: Value, count: Size, fill: int = 0) -> Value:
    """The row-major positions of the first `count` true elements. The others are all written to one spare place."""
    flat = mask.to(torch.bool).flatten()
    places = where(flat, ranks(flat).minimum(count), count)
    room = mask.builder.full([count + 1], fill, torch.int64)
    return room.scatter([0], flat.positions(0), places).slice(0, 0, count)


def coordinates(positions: Value, shape: Shape) -> list[Value]:
    columns = []
    for size in reversed(shape[1:]):
        quotient = positions / _core.maximum(size, 1)
        columns.append(positions - quotient * size)
        positions = quotient
    return [positions, *reversed(columns)]


def as_rows(positions: Value, shape: Shape) -> Value:
    return positions.builder.concat([column.unsqueeze(1) for column in coordinates(positions, shape)], 1)


def all_true_positions(call: Call, mask: Value) -> Value:
    return call.with_count(true_positions(mask, call.shape[0]), call.shape[0])


@counts(aten.nonzero)
def count_nonzero(_call: Call, x: Value) -> Value:
    return count_true(x)


@lowers(aten.nonzero)
def nonzero(call: Call, x: Value) -> Value:
    return as_rows(all_true_positions(call, x), x.shape) if x.rank else call.full(0)


@lowers(aten.nonzero_static)
def nonzero_static(call: Call, x: Value, *, size: Size, fill_value: int) -> Value:
    if x.rank == 0:
        return call.full(0)
    positions = true_positions(x, size, -1)
    return where(positions.unsqueeze(1) < 0, fill_value, as_rows(positions, x.shape))


@counts(aten.masked_select)
def count_selected(_call: Call, x: Value, mask: Value) -> Value:
    return count_true(mask.expand(broadcast_shapes(x.shape, mask.shape)))


@lowers(aten.masked_select)
def masked_select(call: Call, x: Value, mask: Value) -> Value:
    shape = broadcast_shapes(x.shape, mask.shape)
    return x.expand(shape).flatten().gather([0], all_true_positions(call, mask.expand(shape)))


@lowers(aten.masked_scatter)
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    mask = mask.expand(call.shape)
    # Position 0 is there for the other elements to read, even if the source is empty.
    places = where(mask, ranks(mask) + 1, 0).flatten()
    places = call.checked(places, places <= source.count, "the source has fewer elements than the mask selects")
    return where(mask, source.flatten().pad(0, 1, 0).gather([0], places).reshape(call.shape), x)


@lowers(aten.masked_scatter_backward)
def masked_scatter_backward(call: Call, gradient: Value, mask: Value, _sizes: Shape) -> Value:
    zeros = call.full(0).flatten()
    mask = mask.expand(gradient.shape).flatten()
    places = where(mask, ranks(mask) + 1, 0)
    return zeros.pad(0, 1, 0).scatter([0], gradient.flatten(), places).slice(0, 1, zeros.count).reshape(call.shape)
