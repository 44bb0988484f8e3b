"""Rows of a table, alone or in bags, and the gradient at the table."""

import math

import torch

from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Size, Unsupported, Value, pointwise, where

SUM, MEAN, MAX = range(3)  # what a bag does with its rows
LAST = torch.iinfo(torch.int64).max
RENORM_EPSILON = 1e-7


def spread(indices: Value, width: Size) -> Value:
    return indices.reshape((indices.count, 1)).expand((indices.count, width))


def take_rows(table: Value, indices: Value) -> Value:
    return table.emit("gather", spread(indices, table.shape[1]), axes=[0], wrap=False)


def add_rows(rows: Value, indices: Value, count: Size) -> Value:
    """A table of `count` rows, each the sum of those that `indices` sends there."""
    zeros = rows.builder.full((count, rows.shape[1]), 0, rows.dtype)
    return zeros.emit("scatter", rows, spread(indices, rows.shape[1]), accumulate=True, axes=[0], wrap=False)


@lowers(aten.embedding.default)
def embedding(call: Call, table: Value, indices: Value, *_backward_settings: object) -> Value:
    return take_rows(table, indices).reshape(call.shape)


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(call: Call, g: Value, indices: Value, count: Size, padding: Size, by_frequency: bool) -> Value:
    indices = indices.to(torch.int64).reshape((indices.count, 1))
    rows = g.reshape((indices.count, g.shape[-1]))
    if by_frequency:
        uses = take_rows(add_rows(indices.full_like(1), indices, count), indices)
        rows = rows.widen() / uses.to(rows.widen().dtype)
    return add_rows(rows if padding == -1 else where(indices.eq(padding), 0, rows), indices, count)


@lowers(aten.embedding_renorm.default)
def embedding_renorm(call: Call, table: Value, indices: Value, most: float, order: float) -> Value:
    if not 0 < order < math.inf:
        raise Unsupported(f"the norm of order {order} is not supported here")
    places = spread(indices, table.shape[1])
    rows = table.emit("gather", places, axes=[0], wrap=True).widen()
    norms = pointwise("pow", pointwise("pow", abs(rows), order).reduce("sum", 1), 1 / order)
    shrunk = where(norms > most, rows * (most / (norms + RENORM_EPSILON)), rows)
    return table.emit("scatter", shrunk.to(table.dtype), places, accumulate=False, axes=[0], wrap=True)


class Bags:
    """Which bag each index is in. Those that are in none go to one more, which is dropped."""

    def __init__(self, indices: Value, offsets: Value, count: Size, padding: int) -> None:
        self.indices = indices.to(torch.int64).reshape((indices.count, 1))
        self.count = count
        starts = add_rows(indices.builder.full((offsets.count, 1), 1, torch.int64), offsets, indices.count + 1)
        self.places = starts.slice(0, 0, indices.count).emit("cumsum", axis=0) - 1
        self.members = where(self.indices.eq(padding), count, self.places)

    def combine(self, op: str, rows: Value, start: float) -> Value:
        """With the extra bag."""
        base = rows.builder.full((self.count + 1, rows.shape[1]), start, rows.dtype)
        return base.emit(op, rows, spread(self.members, rows.shape[1]), axes=[0], wrap=False)

    def sums(self, rows: Value) -> Value:
        return add_rows(rows, self.members, self.count + 1).slice(0, 0, self.count)

    def sizes(self) -> Value:
        return self.sums(self.indices.full_like(1))

    def share(self, per_bag: Value) -> Value:
        """For each index, the row of its bag."""
        extra = per_bag.builder.full((1, per_bag.shape[1]), 0, per_bag.dtype)
        return take_rows(per_bag.builder.concat([per_bag, extra], 0), self.members)

    def winners(self, rows: Value) -> Value:
        """For each bag and column, the index of the first maximum. As in eager, a NaN wins only by coming first."""
        turn = rows.builder.iota(self.indices.shape, 0)
        is_first = turn.eq(take_rows(self.combine("scatter_min", turn, LAST), self.members))
        keys = where(rows.isnan(), where(is_first, math.inf, rows.full_like(-math.inf)), rows)
        is_best = keys.eq(take_rows(self.combine("scatter_max", keys, -math.inf), self.members))
        best = self.combine("scatter_min", where(is_best, turn, LAST), LAST).slice(0, 0, self.count)
        padded = rows.builder.concat([self.indices, rows.builder.full((1, 1), 0, torch.int64)], 0)
        return take_rows(padded, best.minimum(self.indices.count)).reshape(best.shape)


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    call: Call,
    table: Value,
    indices: Value,
    offsets: Value,
    _by_frequency: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    _has_last_offset: bool,
    padding: int,
) -> tuple[Value, ...]:
    bags = Bags(indices, offsets, call.shape[0], padding)
    rows, sizes = take_rows(table, indices).widen(), bags.sizes()
    if mode == MAX:
        winners = bags.winners(rows)
        result = where(sizes > 0, table.emit("gather", winners, axes=[0], wrap=False), 0)
    else:
        winners = call.builder.full(call.shape_of(3), 0, torch.int64)
        result = bags.sums(rows if weights is None else rows * weights.widen().reshape(bags.indices.shape))
        result = result / sizes.maximum(1).to(result.dtype) if mode == MEAN else result

    def if_wanted(x: Value, index: int) -> Value:
        return x if call.shape_of(index) == x.shape[:1] else call.builder.full(call.shape_of(index), 0, x.dtype)

    return result, if_wanted(bags.places, 1), if_wanted(sizes, 2), winners


@lowers(aten._embedding_bag_backward.default)
def embedding_bag_backward(
    call: Call,
    g: Value,
    indices: Value,
    offsets: Value,
    _places: Value,
    _sizes: Value,
    winners: Value,
    count: Size,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    padding: int,
) -> Value:
    if by_frequency or sparse:
        raise Unsupported("a bag's gradient is supported only dense and unscaled")
    bags, g = Bags(indices, offsets, g.shape[0], padding), g.widen()
    if mode == MAX:
        zeros = call.builder.full(call.shape, 0, g.dtype)
        places = winners.expand(g.shape)
        return zeros.emit("scatter", where(bags.sizes() > 0, g, 0), places, accumulate=True, axes=[0], wrap=False)
    rows = bags.share(g / bags.sizes().maximum(1).to(g.dtype) if mode == MEAN else g)
    return add_rows(rows if weights is None else rows * weights.widen().reshape(bags.indices.shape), indices, count)


@lowers(aten._embedding_bag_per_sample_weights_backward.default)
def sample_weights_backward(
    call: Call, g: Value, table: Value, indices: Value, offsets: Value, _places: Value, _mode: int, padding: int
) -> Value:
    shares = Bags(indices, offsets, g.shape[0], padding).share(g.widen())
    return (shares * take_rows(table, indices).widen()).reduce("sum", 1)
