"""Activations, softmax, and their backward forms. Each computes in float32 or wider, and rounds once."""

import math

import torch

from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Operand, Value, where


def like(x: Value, number: Operand) -> Value:
    return x.builder.tensor(number, x.dtype)


def sigmoid(x: Value) -> Value:
    return x.emit("sigmoid")


@lowers(aten.relu.default)
def relu(call: Call, x: Value) -> Value:
    return x.emit("relu")


@lowers(aten.threshold.default)
def threshold(call: Call, x: Value, limit: Operand, fill: Operand) -> Value:
    return where(x.widen() <= like(x.widen(), limit), like(x, fill), x)


@lowers(aten.threshold_backward.default)
def threshold_backward(call: Call, g: Value, x: Value, limit: Operand) -> Value:
    return where(x.widen() <= like(x.widen(), limit), 0, g)


@lowers(aten.leaky_relu.default)
def leaky_relu(call: Call, x: Value, slope: Operand) -> Value:
    if isinstance(slope, int | float):
        return x.emit("leaky_relu", alpha=slope)
    return leaky_relu_backward(call, x, x, slope, False)


@lowers(aten.leaky_relu_backward.default)
def leaky_relu_backward(call: Call, g: Value, x: Value, slope: Operand, _is_result: bool) -> Value:
    g = g.widen()
    return where(x > 0, g, g * like(g, slope))


@lowers(aten._prelu_kernel.default)
def prelu(call: Call, x: Value, slope: Value) -> Value:
    return where(x > 0, x, x * slope)


@lowers(aten._prelu_kernel_backward.default)
def prelu_backward(call: Call, g: Value, x: Value, slope: Value) -> tuple[Value, Value]:
    return where(x > 0, g, g * slope), where(x > 0, 0, g * x)


@lowers(aten.gelu.default)
def gelu(call: Call, x: Value, *, approximate: str) -> Value:
    return x.emit("gelu", approximate=approximate == "tanh")


@lowers(aten.gelu_backward.default)
def gelu_backward(call: Call, g: Value, x: Value, *, approximate: str) -> Value:
    return g.expand(x.shape).emit("gelu_backward", x, approximate=approximate == "tanh")


@lowers(aten.silu.default)
def silu(call: Call, x: Value) -> Value:
    return x.emit("silu")


@lowers(aten.silu_backward.default)
def silu_backward(call: Call, g: Value, x: Value) -> Value:
    return g.expand(x.shape).emit("silu_backward", x)


@lowers(aten.elu.default)
def elu(call: Call, x: Value, alpha: Operand, scale: Operand, input_scale: Operand) -> Value:
    if isinstance(alpha, int | float) and scale == input_scale == 1:
        return x.emit("elu", alpha=alpha)
    x = x.widen()
    below = (x * like(x, input_scale)).emit("expm1") * (like(x, alpha) * like(x, scale))
    return where(x > 0, x * like(x, scale), below)


@lowers(aten.celu.default)
def celu(call: Call, x: Value, alpha: Operand) -> Value:
    return elu(call, x, alpha, 1, 1 / call.builder.tensor(alpha, torch.float64))


@lowers(aten.elu_backward.default)
def elu_backward(
    call: Call, g: Value, alpha: Operand, scale: Operand, input_scale: Operand, is_result: bool, x: Value
) -> Value:
    g, x = g.widen(), x.widen()
    depth, rate = like(x, alpha) * like(x, scale), like(x, input_scale)
    below = g * rate * (x + depth) if is_result else g * rate * depth * (x * rate).emit("exp")
    return where(x <= 0, below, g * like(x, scale))


@lowers(aten.softplus.default)
def softplus(call: Call, x: Value, beta: Operand, limit: Operand) -> Value:
    return x.emit("softplus", beta=beta, threshold=limit)


@lowers(aten.softplus_backward.default)
def softplus_backward(call: Call, g: Value, x: Value, beta: Operand, limit: Operand) -> Value:
    g, x = g.widen(), x.widen()
    scaled = x * like(x, beta)
    return where(scaled > like(x, limit), g, g * sigmoid(scaled))


def mish_gate(x: Value) -> Value:
    return x.emit("exp").emit("log1p").emit("tanh")


@lowers(aten.mish.default)
def mish(call: Call, x: Value) -> Value:
    return x.widen() * mish_gate(x.widen())


@lowers(aten.mish_backward.default)
def mish_backward(call: Call, g: Value, x: Value) -> Value:
    x = x.widen()
    gate = mish_gate(x)
    return g.widen() * (gate + x * sigmoid(x) * (1 - gate * gate))


def log_sigmoid(x: Value) -> Value:
    return x.minimum(0) - (-abs(x)).emit("exp").emit("log1p")


@lowers(aten.log_sigmoid_forward.default)
def log_sigmoid_forward(call: Call, x: Value) -> tuple[Value, Value]:
    unused = call.builder.full(call.shape_of(1), 0, x.dtype)
    return log_sigmoid(x.widen()), unused if call.on_gpu else (-abs(x.widen())).emit("exp")


@lowers(aten.log_sigmoid_backward.default)
def log_sigmoid_backward(call: Call, g: Value, x: Value, _buffer: Value) -> Value:
    return g.widen() * sigmoid(-x.widen())


@lowers(aten.hardtanh.default)
def hardtanh(call: Call, x: Value, low: Operand, high: Operand) -> Value:
    if x.dtype == torch.uint8 and isinstance(low, int | float):
        low = max(low, 0)
    bound = call.cast if x.is_float else call.stored
    return x.maximum(bound(low)).minimum(bound(high))


@lowers(aten.hardtanh_backward.default)
def hardtanh_backward(call: Call, g: Value, x: Value, low: Operand, high: Operand) -> Value:
    x = x.widen()
    return where((x <= like(x, low)) | (x >= like(x, high)), 0, g)


def ramp(x: Value) -> Value:
    return (x + 3).maximum(0).minimum(6)


@lowers(aten.hardsigmoid.default)
def hardsigmoid(call: Call, x: Value) -> Value:
    return ramp(x.widen()) / 6


@lowers(aten.hardsigmoid_backward.default)
def hardsigmoid_backward(call: Call, g: Value, x: Value) -> Value:
    return where(abs(x) < 3, g.widen() * (1 / 6), 0)


@lowers(aten.hardswish.default)
def hardswish(call: Call, x: Value) -> Value:
    return x.widen() * ramp(x.widen()) / 6


@lowers(aten.hardswish_backward.default)
def hardswish_backward(call: Call, g: Value, x: Value) -> Value:
    g, x = g.widen(), x.widen()
    return where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g))


@lowers(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(call: Call, g: Value, x: Value, radius: Operand) -> Value:
    return where(abs(x) <= like(x, radius), 0, g)


@lowers(aten.hardshrink.default)
def hardshrink(call: Call, x: Value, radius: Operand) -> Value:
    return shrink_backward(call, x, x, radius)


@lowers(aten.softshrink.default)
def softshrink(call: Call, x: Value, radius: Operand) -> Value:
    x = x.widen()
    edge = like(x, radius)
    return where(x > edge, x - edge, where(x < -edge, x + edge, x * 0))


def halves(x: Value, dim: int) -> tuple[Value, Value]:
    half = x.shape[dim] // 2
    return x.widen().slice(dim, 0, half), x.widen().slice(dim, half, half)


@lowers(aten.glu.default)
def glu(call: Call, x: Value, dim: int) -> Value:
    signal, gate = halves(x, dim)
    return signal * sigmoid(gate)


@lowers(aten.glu_backward.default)
def glu_backward(call: Call, g: Value, x: Value, dim: int) -> Value:
    signal, gate = halves(x, dim)
    passed = sigmoid(gate) * g.widen()
    return call.builder.concat([passed, (1 - sigmoid(gate)) * signal * passed], x.axis(dim))


def along(op: str, dim: int, *operands: Value) -> Value:
    """An op over one axis of operands of one shape. A scalar counts as a row of one element."""
    shape = operands[-1].shape or (1,)
    first, *others = (operand.expand(shape) for operand in operands)
    return first.emit(op, *others, axis=first.axis(dim))


@lowers(aten._softmax.default)
def softmax(call: Call, x: Value, dim: int, _half_to_float: bool) -> Value:
    return along("softmax", dim, x.to(call.dtype))


@lowers(aten._safe_softmax.default)
def safe_softmax(call: Call, x: Value, dim: int, _dtype: torch.dtype | None) -> Value:
    x = x.to(call.dtype)
    return where(x.reduce("amax", dim).eq(-math.inf), 0, along("softmax", dim, x))


@lowers(aten._softmax_backward_data.default)
def softmax_backward(call: Call, g: Value, y: Value, dim: int, _dtype: torch.dtype) -> Value:
    return along("softmax_backward", dim, g, y)


@lowers(aten._log_softmax.default)
def log_softmax(call: Call, x: Value, dim: int, _half_to_float: bool) -> Value:
    return along("log_softmax", dim, x.to(call.dtype))
