"""Random tensors. They follow eager's distributions and `torch.manual_seed`, but their bits come from Philox."""

import math
from typing import Any

import torch

from hagane._lowerings.sorting import bisect, ordered
from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Operand, Shape, Size, Unsupported, Value, compute_dtype, fits, pointwise, product, where


def draw(call: Call, distribution: str, dtype: torch.dtype, shape: Shape | None = None) -> Value:
    shape = call.shape if shape is None else shape
    return call.builder.emit(distribution, *call.random_stream(), dtype=dtype, shape=shape)


def draw_bits(call: Call) -> Value:
    positions = call.builder.iota([product(call.shape)], 0).reshape(call.shape)
    return pointwise("philox", *call.random_stream(), positions)


def require(holds: bool) -> None:
    if not holds:
        raise Unsupported("a parameter of the distribution is out of range")


def inside_unit_interval(call: Call, shape: Shape | None = None) -> Value:
    """In float64, and never 0 or 1."""
    return draw(call, "uniform", torch.float64, shape).maximum(2.0**-54)


@lowers(aten.rand, aten.rand_like)
def rand(call: Call, *_arguments: Any) -> Value:
    return draw(call, "uniform", call.dtype)


@lowers(aten.randn, aten.randn_like)
def randn(call: Call, *_arguments: Any) -> Value:
    return draw(call, "normal", call.dtype)


@lowers(aten.uniform.default)
def uniform(call: Call, _x: Value, low: float, high: float) -> Value:
    require(low <= high and fits(high - low, call.dtype))
    result = call.cast(rand(call).widen() * (high - low) + low)
    return where(result.eq(high), low, result)  # rounding must not reach the end


@lowers(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor, aten.normal.float_float)
def normal(call: Call, mean: Operand, std: Operand, _sizes: Shape | None = None) -> Value:
    spread = call.coefficient(std)
    if isinstance(std, int | float):
        require(std >= 0)
    else:
        spread = call.checked(spread, spread >= 0, "std cannot be negative")
    return draw(call, "normal", compute_dtype(call.dtype)) * spread + call.coefficient(mean)


@lowers(aten.normal_functional)
def normal_like(call: Call, _x: Value, mean: float, std: float) -> Value:
    return normal(call, mean, std)


@lowers(aten.log_normal.default)
def log_normal(call: Call, _x: Value, mean: float, std: float) -> Value:
    require(std > 0)
    return normal(call, mean, std).exp()


@lowers(aten.exponential.default)
def exponential(call: Call, _x: Value, rate: float) -> Value:
    require(rate > 0 and call.dtype.is_floating_point)
    return inside_unit_interval(call).log() / -rate


@lowers(aten.geometric.default)
def geometric(call: Call, _x: Value, p: float) -> Value:
    require(0 < p < 1)
    return (inside_unit_interval(call).log() / math.log1p(-p)).emit("ceil")


@lowers(aten.cauchy.default)
def cauchy(call: Call, _x: Value, median: float, scale: float) -> Value:
    require(scale > 0 and call.dtype.is_floating_point)
    return ((inside_unit_interval(call) - 0.5) * math.pi).emit("tan") * scale + median


def between(call: Call, low: Size, high: Size) -> Value:
    if isinstance(low, int) and isinstance(high, int):
        require(0 < high - low < 2**63 and fits(low, call.dtype) and fits(high - 1, call.dtype))
        require(call.dtype != torch.bool or 0 <= low < high <= 2)
    return pointwise("rem", draw_bits(call) & 2**63 - 1, high - low) + low


@lowers(aten.randint)
def randint(call: Call, *arguments: Any) -> Value:
    return between(call, *(0, *arguments[:-1])[-2:])


@lowers(aten.randint_like, aten.random.to, getattr(aten.random, "from"))
def randint_like(call: Call, _x: Value, *bounds: Any) -> Value:
    if any(bound is None or isinstance(bound, Value) for bound in bounds):
        raise Unsupported("its bounds are not integers")
    return between(call, *(0, *bounds)[-2:])


@lowers(aten.random.default)
def random(call: Call, _x: Value) -> Value:
    if call.dtype.is_floating_point:
        return between(call, 0, round(2 / torch.finfo(call.dtype).eps) + 1)
    return draw_bits(call) & (1 if call.dtype == torch.bool else torch.iinfo(call.dtype).max)


@lowers(aten.randperm)
def randperm(call: Call, _count: Size) -> Value:
    return ordered(draw_bits(call), 0)[1]


def coin_flips(call: Call, p: Operand) -> Value:
    if not isinstance(p, Value):
        require(isinstance(p, int | float) and 0 <= p <= 1)
        return draw(call, "uniform", torch.float32) < p
    p = call.checked(p, (p >= 0) & (p <= 1), "a probability must lie between 0 and 1").widen()
    return draw(call, "uniform", p.dtype) < p


@lowers(aten.bernoulli)
def bernoulli(call: Call, x: Value, p: Operand | None = None) -> Value:
    return coin_flips(call, x if p is None else p)


@lowers(aten.native_dropout)
def dropout(call: Call, x: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    if train is False:
        return x, call.full(1)
    kept = coin_flips(call, 1 - p)
    return dropout_backward(call, x, kept, 0 if p == 1 else 1 / (1 - p)), kept


@lowers(aten.native_dropout_backward)
def dropout_backward(call: Call, gradient: Value, kept: Value, scale: Operand) -> Value:
    """It multiplies, as eager does, so a dropped NaN or infinity gives NaN."""
    return call.wide(gradient) * call.coefficient(kept) * call.coefficient(scale)


@lowers(aten.multinomial)
def multinomial(call: Call, weights: Value, samples: Size, replacement: bool) -> Value:
    require(weights.is_float and samples != 0)
    weights = weights.to(torch.float64)
    valid = ((weights >= 0) & (weights < torch.inf)).reduce("amin", -1) & (weights > 0).reduce("amax", -1)
    complaint = "the weights must be finite and not negative, and one must be positive"
    if replacement and samples != 1:
        bounds = weights.emit("cumsum", axis=weights.rank - 1)
        targets = draw(call, "uniform", torch.float64) * bounds.slice(-1, bounds.shape[-1] - 1, 1)
        return call.checked(bisect(bounds, targets, True).minimum(bounds.shape[-1] - 1), valid, complaint)
    # A race: each class arrives after an exponential time divided by its weight.
    speeds = weights / -inside_unit_interval(call, weights.shape).log()
    winners = speeds.reduce("argmax", -1) if samples == 1 else ordered(speeds, -1, True, samples)[1]
    return call.checked(winners, valid, complaint)


@lowers(aten.rrelu_with_noise_functional)
def rrelu(call: Call, x: Value, noise: Value, low: float, high: float, training: bool, generator: None) -> list[Value]:
    if generator is not None or not low <= high:
        raise Unsupported("it has a generator of its own, or no slopes to choose from")
    if not training:
        return [x.emit("leaky_relu", alpha=(low + high) / 2), noise]
    slopes = where(x <= 0, uniform(call, x, low, high), 1)
    return [x * slopes, slopes]


@lowers(aten.rrelu_with_noise_backward)
def rrelu_backward(
    _call: Call, gradient: Value, x: Value, noise: Value, low: float, high: float, training: bool, _is_result: bool
) -> Value:
    gradient = gradient.widen()
    return gradient * noise.widen() if training else where(x > 0, gradient, gradient * ((low + high) / 2))
