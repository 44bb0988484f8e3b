"""Pointwise ops of two or more operands, which are promoted to the dtype of the result."""

import math
from functools import partial

import torch
from torch._inductor import inductor_prims

from hagane._nodes import aten, prims
from hagane._registry import Call, lowers
from hagane._value import Operand, Unsupported, Value, pointwise, where

ONE_NODE = {
    "and": (aten.bitwise_and, aten.logical_and),
    "or": (aten.bitwise_or, aten.logical_or),
    "xor": (aten.bitwise_xor, aten.logical_xor),
    "shl": (aten.bitwise_left_shift, aten.__lshift__),
    "shr": (aten.bitwise_right_shift, aten.__rshift__),
    "rem": (aten.fmod,),
    "remainder": (aten.remainder,),
    "maximum": (aten.maximum,),
    "minimum": (aten.minimum,),
    "atan2": (aten.atan2,),
    "hypot": (aten.hypot,),
    "gcd": (aten.gcd,),
    "copysign": (aten.copysign,),
    "nextafter": (aten.nextafter,),
    "pow": (aten.pow.Tensor_Tensor, aten.pow.Scalar),
}


def one_node(op: str, call: Call, a: Operand, b: Operand) -> Value:
    return pointwise(op, call.cast(a), call.cast(b))


for _op, _targets in ONE_NODE.items():
    lowers(*_targets)(partial(one_node, _op))


def is_one(number: Operand) -> bool:
    return isinstance(number, int | float) and number == 1


def terms(call: Call, a: Operand, b: Operand) -> tuple[Value, Value]:
    if not (call.is_argument(a) or call.is_argument(b)):
        return call.cast(a), call.cast(b)
    first, second = (call.coefficient(x) if call.is_argument(x) else call.wide(x) for x in (a, b))
    return first, second


def scale(call: Call, alpha: Operand) -> Value:
    return call.coefficient(alpha) if call.on_gpu and call.dtype.is_floating_point else call.stored(alpha).widen()


@lowers(aten.add, prims.add)
def add(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    a, b = terms(call, a, b)
    return a + b if is_one(alpha) else a.widen() + b.widen() * scale(call, alpha)


@lowers(aten.sub, prims.sub)
def sub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    if any(isinstance(x, bool) or (isinstance(x, Value) and x.dtype == torch.bool) for x in (a, b)):
        raise Unsupported("bools cannot be subtracted")
    a, b = terms(call, a, b)
    return a - b if is_one(alpha) else a.widen() - b.widen() * scale(call, alpha)


@lowers(aten.rsub)
def rsub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return sub(call, b, a, alpha)


def with_factor(call: Call, x: Operand, factor: Operand) -> tuple[Value, Value]:
    """On the CPU, eager does not round a single multiplier or divisor to 16 bits first, though it does an addend."""
    if call.on_gpu:
        return terms(call, x, factor)
    if isinstance(factor, Value) and factor.count != 1:
        return call.cast(x), call.cast(factor)
    return call.wide(x), call.coefficient(factor)


@lowers(aten.mul, prims.mul)
def mul(call: Call, a: Operand, b: Operand) -> Value:
    x, factor = with_factor(call, a, b)
    return x * factor


@lowers(inductor_prims.fma)  # Dynamo's form of `add_` and `addcmul_` with a tensor for the factor
def fma(call: Call, a: Operand, b: Operand, c: Operand) -> Value:
    return call.coefficient(a) * call.coefficient(b) + call.wide(c)


@lowers(aten.div, aten.true_divide, prims.div)
def div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    dividend, divisor = with_factor(call, a, b)
    if rounding_mode == "floor":
        return pointwise("floor_divide", dividend, divisor)
    if call.is_argument(b) and divisor.is_float:  # as eager does there
        quotient = dividend * (1 / call.builder.tensor(b, torch.float64)).to(divisor.dtype)
    else:
        quotient = dividend / divisor
    return quotient.emit("trunc") if rounding_mode == "trunc" and quotient.is_float else quotient


@lowers(aten.floor_divide)
def floor_divide(call: Call, a: Operand, b: Operand) -> Value:
    return div(call, a, b, "floor")


@lowers(aten.addcmul)
def addcmul(call: Call, x: Value, a: Value, b: Value, value: Operand = 1) -> Value:
    return call.wide(x) + call.coefficient(value) * call.wide(a) * call.wide(b)


@lowers(aten.addcdiv)
def addcdiv(call: Call, x: Value, a: Value, b: Value, value: Operand = 1) -> Value:
    if not (a.is_float or b.is_float):
        raise Unsupported("it divides integers")
    return call.wide(x) + call.coefficient(value) * call.wide(a) / call.wide(b)


@lowers(aten.lerp)
def lerp(call: Call, start: Value, end: Value, weight: Operand) -> Value:
    """Measuring from the nearer end makes the result exact at both."""
    start, end = call.wide(start), call.wide(end)
    fraction = call.wide(weight) if call.node.target is aten.lerp.Tensor else call.coefficient(weight)
    near_start = abs(fraction) < 0.5
    return where(near_start, start, end) + where(near_start, fraction, fraction - 1) * (end - start)


@lowers(aten.pow.Tensor_Scalar)
def power(call: Call, base: Value, exponent: Operand) -> Value:
    """Eager has shortcuts for some exponents, which differ from `pow` at zeros and infinities."""
    x = call.cast(base)
    if not x.is_float and not isinstance(exponent, Value | float):
        call.builder.require_at_most(0, exponent, "integers have no negative powers")
    if not isinstance(exponent, int | float):
        return pointwise("pow", x, call.cast(exponent))
    if exponent in (0, 1):
        return x if exponent else call.full(1)
    if exponent == 2:
        return x * x
    if x.dtype == torch.float16:
        return pointwise("pow", x, call.stored(exponent))
    match exponent:
        case 3:
            return x * x * x
        case 0.5:
            return x.sqrt()
        case -0.5:
            return 1 / x.widen().sqrt()
        case -1:
            return 1 / x
        case -2:
            return 1 / (x * x)
    return pointwise("pow", x, call.cast(exponent))


def times_power_of_two(x: Value, exponent: Value) -> Value:
    """In float64, and in three steps, since the power alone may overflow where the product does not."""
    result = x.to(torch.float64)
    left = exponent.to(torch.int64).maximum(-3000).minimum(3000)
    for parts in (3, 2, 1):
        step = left / parts
        result = result * pointwise("shl", step + 1023, 52).emit("bitcast", dtype=torch.float64)
        left = left - step
    return result


@lowers(aten.ldexp.Tensor)
def ldexp(call: Call, x: Value, exponent: Value) -> Value:
    if x.is_float and not exponent.is_float:
        return times_power_of_two(x, exponent)
    return mul(call, x, pointwise("pow", 2, exponent if exponent.is_float else call.cast(exponent)))


@lowers(aten.lcm)
def lcm(call: Call, a: Value, b: Value) -> Value:
    a, b = call.cast(a), call.cast(b)
    if call.dtype.itemsize < 4:  # C does the arithmetic in `int`
        a, b = a.to(torch.int32), b.to(torch.int32)
    divisor = pointwise("gcd", a, b)
    return abs(a / where(divisor.eq(0), 1, divisor) * b)


@lowers(aten.fmax)
def fmax(call: Call, a: Value, b: Value) -> Value:
    a, b = call.cast(a), call.cast(b)
    return where((a >= b) | b.isnan(), a, b)


@lowers(aten.fmin)
def fmin(call: Call, a: Value, b: Value) -> Value:
    a, b = call.cast(a), call.cast(b)
    return where((a <= b) | b.isnan(), a, b)


@lowers(aten.heaviside)
def heaviside(call: Call, x: Value, at_zero: Value) -> Value:
    return where(x.eq(0), at_zero, call.cast(x > 0))


def times_logarithm(op: str, call: Call, x: Operand, y: Operand) -> Value:
    factor, argument = call.wide(x), call.wide(y)
    return where(factor.eq(0) & argument.eq(argument), 0, factor * argument.emit(op))


lowers(aten.xlogy)(partial(times_logarithm, "log"))
lowers(aten.special_xlog1py)(partial(times_logarithm, "log1p"))


def log_of_sum(log_of_base: float, call: Call, a: Value, b: Value) -> Value:
    a, b = call.wide(a), call.wide(b)
    distance = where(a.eq(b), 0, abs(a - b))  # also for two equal infinities
    return a.maximum(b) + (distance * -log_of_base).exp().emit("log1p") * (1 / log_of_base)


lowers(aten.logaddexp)(partial(log_of_sum, 1))
lowers(aten.logaddexp2)(partial(log_of_sum, math.log(2)))
