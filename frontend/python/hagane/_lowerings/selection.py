"""Comparisons, and the ops that choose between values element by element."""

import operator
from collections.abc import Callable
from functools import partial

import torch

from hagane._nodes import aten, prims
from hagane._registry import Call, lowers
from hagane._value import Operand, Size, Unsupported, Value, where

COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def compare(relation: Callable[[Value, Value], Value], call: Call, a: Operand, b: Operand) -> Value:
    dtype = call.promoted_dtype()
    return relation(call.builder.tensor(a, dtype), call.builder.tensor(b, dtype))


for _name, _relation in COMPARISONS.items():
    lowers(getattr(aten, _name), getattr(prims, _name))(partial(compare, _relation))


@lowers(aten.where.self, prims.where)
def choose(call: Call, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return where(condition.to(torch.bool), call.cast(chosen), call.cast(otherwise))


@lowers(aten.masked_fill)
def masked_fill(call: Call, x: Value, mask: Value, fill: Operand) -> Value:
    return where(mask, call.stored(fill), x)


@lowers(aten.clamp)
def clamp(call: Call, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    result = call.cast(x)
    if low is not None:
        result = result.maximum(call.stored(low))
    if high is not None:
        result = result.minimum(call.stored(high))
    return result


@lowers(aten.clamp_min)
def clamp_min(call: Call, x: Value, low: Operand) -> Value:
    return clamp(call, x, low=low)


@lowers(aten.clamp_max)
def clamp_max(call: Call, x: Value, high: Operand) -> Value:
    return clamp(call, x, high=high)


@lowers(aten.nan_to_num)
def nan_to_num(call: Call, x: Value, nan: Operand | None, highest: Operand | None, lowest: Operand | None) -> Value:
    if not x.is_float:
        return x
    limit = torch.finfo(x.dtype).max
    highest = call.cast(limit if highest is None else highest)
    lowest = call.cast(-limit if lowest is None else lowest)
    return where(x.isnan(), call.cast(0 if nan is None else nan), where(x.isinf(), where(x > 0, highest, lowest), x))


def triangle(relation: Callable[[Value, Size], Value], call: Call, x: Value, diagonal: Size) -> Value:
    if x.rank < 2:
        raise Unsupported("it needs a matrix")
    above = call.builder.iota(x.shape[-2:], 1) - call.builder.iota(x.shape[-2:], 0)
    return where(relation(above, diagonal), x, 0)


lowers(aten.tril)(partial(triangle, Value.__le__))
lowers(aten.triu)(partial(triangle, Value.__ge__))
