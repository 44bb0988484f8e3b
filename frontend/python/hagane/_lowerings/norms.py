"""Layer, RMS, batch, group and weight norms, and their backward forms."""

from collections.abc import Sequence
from typing import Any

import torch

from hagane._nodes import aten
from hagane._registry import Call, decompose, lowers
from hagane._value import Operand, Shape, Size, Value, compute_dtype, replaced

Results = Sequence[Value | None]

decompose(aten.cudnn_batch_norm.default, aten.cudnn_batch_norm_backward.default)


def scale_or_one(weight: Value | None, x: Value, shape: Shape) -> Value:
    return x.builder.full(shape, 1, compute_dtype(x.dtype)) if weight is None else weight.reshape(shape)


def shift_or_zero(bias: Value | None, x: Value, shape: Shape) -> Value:
    return x.builder.full(shape, -0.0, compute_dtype(x.dtype)) if bias is None else bias.reshape(shape)


def affine(weight: Value | None, bias: Value | None, x: Value, shape: Shape) -> tuple[Value, Value]:
    return scale_or_one(weight, x, shape), shift_or_zero(bias, x, shape)


def statistic(given: Value, x: Value, shape: Shape) -> Value:
    return given.to(compute_dtype(x.dtype)).reshape(shape)


@lowers(aten.native_layer_norm.default)
def layer_norm(
    call: Call, x: Value, shape: Sequence[Size], weight: Value | None, bias: Value | None, epsilon: float
) -> Results:
    axis = x.rank - len(shape)
    return call.builder.emit_all("layer_norm", x, *affine(weight, bias, x, x.shape[axis:]), axis=axis, epsilon=epsilon)


@lowers(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    call: Call,
    g: Value,
    x: Value,
    shape: Sequence[Size],
    mean: Value,
    rstd: Value,
    weight: Value | None,
    _bias: Value | None,
    _wanted: Sequence[bool],
) -> Results:
    axis = x.rank - len(shape)
    statistics = (statistic(given, x, x.shape[:axis] + (1,) * len(shape)) for given in (mean, rstd))
    weight = scale_or_one(weight, x, x.shape[axis:])
    return call.builder.emit_all("layer_norm_backward", g.expand(x.shape), x, weight, *statistics, axis=axis)


@lowers(aten._fused_rms_norm.default)
def rms_norm(call: Call, x: Value, shape: Sequence[Size], weight: Value | None, epsilon: Operand | None) -> Results:
    x, axis = x.widen(), x.rank - len(shape)
    epsilon = call.builder.tensor(torch.finfo(x.dtype).eps if epsilon is None else epsilon, x.dtype)
    rstd = 1 / ((x * x).reduce("mean", range(axis, x.rank)) + epsilon).sqrt()
    return x * rstd * scale_or_one(weight, x, x.shape[axis:]).to(x.dtype), rstd


@lowers(aten._fused_rms_norm_backward.default)
def rms_norm_backward(
    call: Call, g: Value, x: Value, shape: Sequence[Size], rstd: Value, weight: Value | None, _wanted: Sequence[bool]
) -> Results:
    g, axis = g.widen(), x.rank - len(shape)
    rstd = statistic(rstd, x, x.shape[:axis] + (1,) * len(shape))
    normalized = x.widen() * rstd
    pull = g * scale_or_one(weight, x, x.shape[axis:]).to(g.dtype)
    dx = (pull - normalized * (pull * normalized).reduce("mean", range(axis, x.rank))) * rstd
    return dx, (g * normalized).emit("sum", axes=list(range(axis))).reshape(x.shape[axis:])


@lowers(aten.native_group_norm.default)
def group_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    _batch: Size,
    _channels: Size,
    _area: Size,
    groups: int,
    epsilon: float,
) -> Results:
    x = in_groups(x, groups)
    return call.builder.emit_all(
        "group_norm", x, *affine(weight, bias, x, x.shape[1:2]), epsilon=epsilon, groups=groups
    )


@lowers(aten.native_group_norm_backward.default)
def group_norm_backward(
    call: Call,
    g: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    _batch: Size,
    _channels: Size,
    _area: Size,
    groups: int,
    _wanted: Sequence[bool],
) -> Results:
    x = in_groups(x, groups)
    statistics = (statistic(given, x, (x.shape[0], groups)) for given in (mean, rstd))
    weight = scale_or_one(weight, x, x.shape[1:2])
    return call.builder.emit_all("group_norm_backward", g.expand(x.shape), x, weight, *statistics, groups=groups)


def in_groups(x: Value, groups: int) -> Value:
    """With its number of channels in a form that the groups divide, as PyTorch's guards say they do."""
    return x.expand(replaced(x.shape, 1, x.shape[1] // groups * groups))


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm_eval(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: Operand,
    epsilon: float,
) -> Results:
    channels = x.shape[1:2]
    statistics = mean.reshape(channels), variance.reshape(channels)
    y = x.emit("batch_norm_eval", *affine(weight, bias, x, channels), *statistics, epsilon=epsilon)
    if call.on_gpu and call.shape_of(1) == channels:
        return y, statistics[0], 1 / (statistic(variance, x, channels) + epsilon).sqrt()
    return y, *(call.builder.full(call.shape_of(index), 0, x.dtype) for index in (1, 2))


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_untracked(
    call: Call, x: Value, weight: Value | None, bias: Value | None, _training: bool, _momentum: Operand, epsilon: float
) -> Results:
    return call.builder.emit_all("batch_norm", x, *affine(weight, bias, x, x.shape[1:2]), epsilon=epsilon)[:3]


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_variance: Value,
    training: bool,
    momentum: Operand,
    epsilon: float,
) -> Results:
    if not training:
        running = running_mean, running_variance
        return *batch_norm_eval(call, x, weight, bias, *running, momentum, epsilon), *running
    parameters = affine(weight, bias, x, x.shape[1:2])
    y, mean, rstd, variance = call.builder.emit_all("batch_norm", x, *parameters, epsilon=epsilon)
    rate = call.builder.tensor(momentum, mean.dtype)

    def moved(old: Value, new: Value) -> Value:
        return rate * new + (1 - rate) * old.to(new.dtype)

    return y, mean, rstd, moved(running_mean, mean), moved(running_variance, variance)


@lowers(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    call: Call,
    g: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    rstd: Value,
    training: bool,
    epsilon: float,
    _wanted: Sequence[bool],
) -> Results:
    channels = x.shape[1:2]
    g, weight = g.expand(x.shape), scale_or_one(weight, x, channels)
    if not training:
        mean, rstd = running_mean, 1 / (statistic(running_variance, x, channels) + epsilon).emit("sqrt")
    mean, rstd = statistic(mean, x, channels), statistic(rstd, x, channels)
    dx, dweight, dbias = call.builder.emit_all("batch_norm_backward", g, x, weight, mean, rstd)
    if not training:  # the statistics do not depend on x
        dx = g.widen() * (rstd * weight.to(rstd.dtype)).reshape(channels + (1,) * (x.rank - 2))
    return dx, dweight, dbias


@lowers(aten._batch_norm_with_update_functional.default)
def batch_norm_with_reserve(call: Call, x: Value, *arguments: Any) -> Results:
    """The reserve is cuDNN's, and nothing here reads it."""
    weight, bias, old_mean, old_variance, momentum, epsilon = arguments
    y, mean, rstd, *running = batch_norm(call, x, weight, bias, old_mean, old_variance, True, momentum, epsilon)
    return y, mean, rstd, call.builder.full(call.shape_of(3), 0, torch.uint8), *running


@lowers(aten.batch_norm_backward.default)
def batch_norm_backward_with_reserve(call: Call, *arguments: Any) -> Results:
    return batch_norm_backward(call, *arguments[:-1])


def sum_all_but(x: Value, dim: int) -> Value:
    return x.emit("sum", axes=[axis for axis in range(x.rank) if axis != x.axis(dim)])


@lowers(aten._weight_norm_interface.default)
def weight_norm(call: Call, direction: Value, length: Value, dim: int) -> Results:
    direction = direction.widen()
    norm = sum_all_but(direction * direction, dim).emit("sqrt")
    return direction * (statistic(length, direction, norm.shape) / norm), norm


@lowers(aten._weight_norm_interface_backward.default)
def weight_norm_backward(call: Call, g: Value, direction: Value, length: Value, norm: Value, dim: int) -> Results:
    g, direction = g.widen(), direction.widen()
    along = sum_all_but(g * direction, dim)
    length, norm = statistic(length, g, along.shape), statistic(norm, g, along.shape)
    return (g - direction * (along / (norm * norm))) * (length / norm), along / norm
