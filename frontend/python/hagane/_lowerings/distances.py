"""Distances between vectors, and their cross products."""

import math

from hagane._lowerings.reductions import vector_norm
from hagane._nodes import aten
from hagane._registry import Call, decompose, lowers
from hagane._value import Size, Value, pointwise, where

decompose(aten._euclidean_dist)


@lowers(aten.linalg_cross)
def cross(call: Call, a: Value, b: Value, *, dim: int) -> Value:
    def term(first: int, second: int) -> Value:
        return a.slice(dim, first, 1).widen() * b.slice(dim, second, 1).widen()

    return call.builder.concat([term(i, j) - term(j, i) for i, j in ((1, 2), (2, 0), (0, 1))], a.axis(dim))


def slopes(differences: Value, distances: Value, p: float) -> Value:
    """The derivatives of p-norms, which are taken to be 0 where there is none."""
    sign = (differences > 0).to(differences.dtype) - (differences < 0).to(differences.dtype)
    if p in (0, 1):
        return sign * p
    if math.isinf(p):
        return where(abs(differences).eq(distances), sign, 0)
    ratios = differences / distances if p == 2 else sign * pointwise("pow", abs(differences) / distances, p - 1)
    return where(differences.eq(0) | distances.eq(0), 0, ratios)


@lowers(aten._cdist_forward)
def cdist(_call: Call, a: Value, b: Value, p: float, _mode: int | None) -> Value:
    return vector_norm(a.unsqueeze(-2).widen() - b.unsqueeze(-3).widen(), p, -1)


@lowers(aten._cdist_backward)
def cdist_backward(call: Call, gradient: Value, a: Value, b: Value, p: float, distances: Value) -> Value:
    if distances.count == 0 or a.count == 0:
        return call.full(0)
    terms = slopes(a.unsqueeze(-2) - b.unsqueeze(-3), distances.unsqueeze(-1), p)
    return (terms * gradient.unsqueeze(-1)).reduce("sum", -2)


def pair_numbers(call: Call, size: Size) -> tuple[Value, Value]:
    """For each row and column, whether they differ, and if so the place of that pair in a list of all pairs."""
    rows, columns = call.builder.iota([size, size], 0), call.builder.iota([size, size], 1)
    low, high = rows.minimum(columns), rows.maximum(columns)
    return rows.ne(columns), low * size - pointwise("shr", low * (low + 1), 1) + high - low - 1


@lowers(aten._pdist_forward)
def pdist(call: Call, x: Value, p: float) -> Value:
    differ, numbers = pair_numbers(call, x.shape[0])
    room = call.full(0).pad(0, 1, 0)
    written = room.scatter([0], cdist(call, x, x, p, None).flatten(), where(differ, numbers + 1, 0).flatten())
    return written.slice(0, 1, call.shape[0])


@lowers(aten._pdist_backward)
def pdist_backward(call: Call, gradient: Value, x: Value, p: float, distances: Value) -> Value:
    differ, numbers = pair_numbers(call, x.shape[0])
    places = where(differ, numbers + 1, 0).flatten()
    gradient, distances = (y.pad(0, 1, 0).gather([0], places).reshape(differ.shape) for y in (gradient, distances))
    return cdist_backward(call, gradient, x, x, p, distances)
