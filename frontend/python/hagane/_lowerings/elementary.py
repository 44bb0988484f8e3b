"""Pointwise functions of one operand, and the backward forms that ATen has for them."""

import math
from functools import partial

import torch

from hagane._nodes import aten, prims
from hagane._registry import Call, lowers
from hagane._value import Operand, Value, pointwise, where

SAME_NAME = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "erf", "erfc", "erfinv", "lgamma", "digamma", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "neg"),
)


def one_node(op: str, call: Call, x: Value) -> Value:
    return call.cast(x).emit(op)


def to_whole_number(op: str, _call: Call, x: Value) -> Value:
    return x.emit(op) if x.is_float else x


for _name in SAME_NAME:
    lowers(getattr(aten, _name).default)(partial(one_node, _name))
for _name in ("floor", "ceil", "trunc", "round"):
    lowers(getattr(aten, _name).default)(partial(to_whole_number, _name))
lowers(aten.bitwise_not, aten.logical_not)(partial(one_node, "not"))
lowers(aten.abs, prims.abs)(partial(one_node, "abs"))


@lowers(aten.round.decimals)
def round_to_decimals(call: Call, x: Value, *, decimals: int) -> Value:
    scale = 10.0 ** min(abs(decimals), 308)
    x = call.wide(x)
    return (x * scale).emit("round") / scale if decimals >= 0 else (x / scale).emit("round") * scale


@lowers(aten.frac)
def frac(_call: Call, x: Value) -> Value:
    return x - x.emit("trunc")


@lowers(aten.square)
def square(call: Call, x: Value) -> Value:
    return call.cast(x) * call.cast(x)


@lowers(aten.reciprocal)
def reciprocal(call: Call, x: Value) -> Value:
    return 1 / call.cast(x)


@lowers(aten.rsqrt)
def rsqrt(call: Call, x: Value) -> Value:
    return 1 / call.wide(x).sqrt()


@lowers(aten.exp2)
def exp2(call: Call, x: Value) -> Value:
    """Exact at whole numbers. Their power is made from bits, in two halves, so that it may overflow or be subnormal."""
    x = call.wide(x)
    integers, bias, width = (torch.int32, 127, 23) if x.dtype == torch.float32 else (torch.int64, 1023, 52)
    x = x.maximum(4 - 2 * bias).minimum(2 * bias)
    whole = x.emit("round")
    result = ((x - whole) * math.log(2)).exp()
    half = pointwise("shr", whole.to(integers), 1)
    for part in (half, whole.to(integers) - half):
        result = result * pointwise("shl", part + bias, width).emit("bitcast", dtype=x.dtype)
    return result


@lowers(aten.sign, aten.sgn)
def sign(call: Call, x: Value) -> Value:
    return x if x.dtype == torch.bool else call.cast(x > 0) - call.cast(x < 0)


@lowers(aten.signbit)
def signbit(_call: Call, x: Value) -> Value:
    return (pointwise("copysign", 1, x) if x.is_float else x) < 0


@lowers(aten.angle)
def angle(call: Call, x: Value) -> Value:
    x = call.cast(x)
    return where(x < 0, math.pi, where(x.isnan(), x, 0))


@lowers(aten.isnan)
def isnan(_call: Call, x: Value) -> Value:
    return x.isnan()


@lowers(aten.isinf)
def isinf(_call: Call, x: Value) -> Value:
    return x.isinf()


@lowers(aten.isposinf)
def isposinf(_call: Call, x: Value) -> Value:
    return x.isinf() & (x > 0)


@lowers(aten.isneginf)
def isneginf(_call: Call, x: Value) -> Value:
    return x.isinf() & (x < 0)


@lowers(aten.deg2rad)
def deg2rad(call: Call, x: Value) -> Value:
    return call.wide(x) * (math.pi / 180)


@lowers(aten.rad2deg)
def rad2deg(call: Call, x: Value) -> Value:
    return call.wide(x) * (180 / math.pi)


@lowers(aten.sinc)
def sinc(call: Call, x: Value) -> Value:
    turned = call.wide(x) * math.pi
    return where(turned.eq(0), 1, turned.emit("sin") / turned)


@lowers(aten.frexp.Tensor)
def frexp(_call: Call, x: Value) -> tuple[Value, Value]:
    x = x.to(torch.float64)
    tiny = abs(x) < 2.0**-1000
    bits = where(tiny, x * 2.0**100, x).emit("bitcast", dtype=torch.int64)
    exponent = (pointwise("shr", bits, 52) & 0x7FF) - 1022 - tiny.to(torch.int64) * 100
    mantissa = (bits & ~(0x7FF << 52) | 1022 << 52).emit("bitcast", dtype=torch.float64)
    ordinary = x.ne(0) & (abs(x) < math.inf)
    return where(ordinary, mantissa, x), where(ordinary, exponent, 0)


@lowers(aten.logit)
def logit(call: Call, x: Value, eps: float | None) -> Value:
    x = call.wide(x)
    if eps is not None and eps >= 0:
        low = call.wide(eps)
        x = where(x < low, low, where(x > 1 - low, 1 - low, x))
    return (x / (1 - x)).log()


@lowers(aten.logit_backward)
def logit_backward(call: Call, gradient: Value, x: Value, eps: float | None) -> Value:
    x = call.wide(x)
    clamps = eps is not None and eps >= 0
    low: Operand = call.coefficient(eps) if eps is not None and clamps else 0
    return where((x < low) | (x > 1 - low), 0 if clamps else math.nan, call.wide(gradient) / (x * (1 - x)))


@lowers(aten.sigmoid_backward)
def sigmoid_backward(call: Call, gradient: Value, y: Value) -> Value:
    y = call.wide(y)
    return call.wide(gradient) * (1 - y) * y


@lowers(aten.tanh_backward)
def tanh_backward(call: Call, gradient: Value, y: Value) -> Value:
    y = call.wide(y)
    return call.wide(gradient) * (1 - y * y)
