"""Sums, extremes, statistics and norms. A result keeps its reduced axes here; the caller drops them if tracing did."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import torch

from hagane._core import minimum
from hagane._nodes import aten, prims
from hagane._registry import Call, lowers, recent
from hagane._value import Operand, Unsupported, Value, pointwise, product, where

Dims: TypeAlias = Sequence[int] | int | None


@lowers(aten.sum, prims.sum)
def sum_(call: Call, x: Value, dims: Dims = None, _keepdim: bool = False, output_dtype: None = None) -> Value:
    return call.cast(x).reduce("amax" if call.dtype == torch.bool else "sum", dims)


@lowers(aten.nansum)
def nansum(call: Call, x: Value, dims: Dims, _keepdim: bool) -> Value:
    return sum_(call, where(x.isnan(), 0, x), dims)


@lowers(aten.prod)
def prod(call: Call, x: Value, dim: int | None = None, _keepdim: bool = False) -> Value:
    return call.cast(x).reduce("amin" if call.dtype == torch.bool else "prod", dim)


@lowers(aten.mean)
def mean(call: Call, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return call.coefficient(x).reduce("mean", dims)


@lowers(aten.count_nonzero)
def count_nonzero(call: Call, x: Value, dims: Dims = None) -> Value:
    return sum_(call, x.to(torch.bool), dims)


@lowers(aten.trace)
def trace(call: Call, x: Value) -> Value:
    rows, columns = x.shape
    return sum_(call, x.strided([minimum(rows, columns)], [columns + 1]))


def quantify(op: str, _call: Call, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    """Unlike the other reductions, these take an empty list of dims to mean none."""
    return x.to(torch.bool) if dims == [] else x.to(torch.bool).reduce(op, dims)


lowers(aten.any, aten._is_any_true)(partial(quantify, "amax"))
lowers(aten.all, aten._is_all_true)(partial(quantify, "amin"))


def extreme(op: str, _call: Call, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    x.builder.require_at_most(1, product(x.shape[axis] for axis in x.axes(dims)), "an empty tensor has no extreme")
    return x.reduce(op, dims)


lowers(aten.amax, aten.max.default)(partial(extreme, "amax"))
lowers(aten.amin, aten.min.default)(partial(extreme, "amin"))
lowers(aten.argmax)(partial(extreme, "argmax"))
lowers(aten.argmin)(partial(extreme, "argmin"))


@lowers(aten.max.dim)
def max_and_position(call: Call, x: Value, dim: int, _keepdim: bool) -> tuple[Value, Value]:
    return extreme("amax", call, x, dim), x.reduce("argmax", dim)


@lowers(aten.min.dim)
def min_and_position(call: Call, x: Value, dim: int, _keepdim: bool) -> tuple[Value, Value]:
    return extreme("amin", call, x, dim), x.reduce("argmin", dim)


@lowers(aten.aminmax)
def aminmax(call: Call, x: Value, *, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    return extreme("amin", call, x, dim), x.reduce("amax", dim)


@lowers(aten.logsumexp.default)
def logsumexp(call: Call, x: Value, dims: Dims, _keepdim: bool) -> Value:
    return call.cast(x).reduce("logsumexp", dims)


@lowers(aten.var.correction)
def var(_call: Call, x: Value, dims: Dims, *, correction: float | None, keepdim: bool) -> Value:
    """Eager keeps its moments in float64, where the squares of narrower floats neither overflow nor vanish."""
    return x.to(torch.float64).reduce("variance", dims, correction=1 if correction is None else correction)


@lowers(aten.std.correction)
def std(call: Call, x: Value, dims: Dims, *, correction: float | None, keepdim: bool) -> Value:
    return var(call, x, dims, correction=correction, keepdim=keepdim).sqrt()


@lowers(aten.var_mean.correction)
def var_mean(call: Call, x: Value, dims: Dims, *, correction: float | None, keepdim: bool) -> tuple[Value, Value]:
    return var(call, x, dims, correction=correction, keepdim=keepdim), x.to(torch.float64).reduce("mean", dims)


@lowers(aten.std_mean.correction)
def std_mean(call: Call, x: Value, dims: Dims, *, correction: float | None, keepdim: bool) -> tuple[Value, Value]:
    variance, centre = var_mean(call, x, dims, correction=correction, keepdim=keepdim)
    return variance.sqrt(), centre


def vector_norm(x: Value, order: Operand, dims: Dims) -> Value:
    if not isinstance(order, int | float):
        raise Unsupported("the order of a norm must be a fixed number")
    if order == 0:
        return x.ne(0).to(x.dtype).reduce("sum", dims)
    if order == 1 or product(x.shape[axis] for axis in x.axes(dims)) == 1:
        return abs(x).reduce("sum", dims)
    if order == 2:
        return (x * x).reduce("sum", dims).sqrt()
    if math.isinf(order):
        return abs(x).reduce("amax", dims).maximum(0) if order > 0 else abs(x).reduce("amin", dims)
    return pointwise("pow", pointwise("pow", abs(x), order).reduce("sum", dims), 1 / order)


@lowers(aten.linalg_vector_norm, aten.norm)
def norm(call: Call, x: Value, order: Operand | None, dims: Dims = None, _keepdim: bool = False) -> Value:
    return vector_norm(call.wide(x), 2 if order is None else order, dims)


@lowers(*recent("linalg__powsum"))
def sum_of_powers(call: Call, x: Value, order: Operand, dims: Dims, _keepdim: bool) -> Value:
    return pointwise("pow", abs(call.wide(x)), order).reduce("sum", dims)


@lowers(aten.dist)
def dist(call: Call, a: Value, b: Value, order: Operand) -> Value:
    return vector_norm((call.cast(a) - call.cast(b)).widen(), order, None)


@lowers(aten.renorm)
def renorm(_call: Call, x: Value, order: Operand, dim: int, limit: Operand) -> Value:
    norms = vector_norm(x.widen(), order, [axis for axis in range(x.rank) if axis != x.axis(dim)])
    return x * where(norms > limit, limit / (norms + 1e-7), 1).to(x.dtype)
