"""Maximum, average, adaptive and fractional pooling, their backward forms, and unpooling."""

from typing import Any

import torch

from hagane import _core
from hagane._lowerings.convolution import fixed, per_axis
from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Shape, Size, Value, product, replaced, where


def spatial_rank(call: Call) -> int:
    return 3 if "3d" in call.node.target.name() else 2


def batched(call: Call, x: Value) -> Value:
    return x.unsqueeze(0) if x.rank == spatial_rank(call) + 1 else x


def sizes_of(call: Call) -> Shape:
    return call.shape[-spatial_rank(call) :]


def windows(call: Call, *more: str) -> dict[str, Any]:
    """The attributes that place the windows. Without a stride they lie side by side."""
    rank = spatial_rank(call)
    window = per_axis(call, "kernel_size", rank)
    settings = {name: per_axis(call, name, rank) for name in ("padding", *more)}
    return {"window": window, "stride": per_axis(call, "stride", rank) or window, **settings}


def averaging(call: Call, ceil_mode: bool, count_include_pad: bool, divisor: int | None) -> dict[str, Any]:
    divisor = 0 if divisor is None else fixed(call, "divisor_override")
    return {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "divisor": divisor, **windows(call)}


def like_result(g: Value, forward: Value) -> Value:
    """A gradient, with its sizes in the forms that the compiler gives the result of the forward op."""
    return g.expand(forward.shape)


@lowers(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def max_pool(call: Call, x: Value, *settings: Any) -> tuple[Value, ...]:
    return call.builder.emit_all("max_pool", batched(call, x), ceil_mode=settings[-1], **windows(call, "dilation"))


@lowers(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def max_pool_backward(call: Call, g: Value, x: Value, *rest: Any) -> Value:
    *settings, indices = rest
    y, _ = max_pool(call, x, *settings)
    attributes = {"ceil_mode": settings[-1], "shape": batched(call, x).shape[2:], **windows(call, "dilation")}
    return like_result(g, y).emit("max_pool_backward", like_result(indices, y), **attributes)


@lowers(aten.avg_pool2d.default, aten.avg_pool3d.default)
def avg_pool(call: Call, x: Value, *settings: Any) -> Value:
    return batched(call, x).emit("avg_pool", **averaging(call, *settings[-3:]))


@lowers(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def avg_pool_backward(call: Call, g: Value, x: Value, *settings: Any) -> Value:
    g = like_result(g, avg_pool(call, x, *settings))
    return g.emit("avg_pool_backward", shape=batched(call, x).shape[2:], **averaging(call, *settings[-3:]))


@lowers(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_avg_pool(call: Call, x: Value, _sizes: Shape) -> Value:
    return batched(call, x).emit("adaptive_avg_pool", shape=sizes_of(call))


@lowers(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def adaptive_avg_pool_backward(call: Call, g: Value, _x: Value) -> Value:
    return batched(call, g).emit("adaptive_avg_pool_backward", shape=sizes_of(call))


@lowers(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(call: Call, x: Value, _sizes: Shape) -> tuple[Value, ...]:
    return call.builder.emit_all("adaptive_max_pool", batched(call, x), shape=sizes_of(call))


def scatter_into_planes(call: Call, x: Value, indices: Value, accumulate: bool) -> Value:
    """Zeros, with the elements of each plane of `x` at the places within that plane that `indices` names."""
    split = x.rank - spatial_rank(call)
    planes, flat = x.shape[:split], (*x.shape[:split], product(x.shape[split:]))
    zeros = call.builder.full((*planes, product(sizes_of(call))), 0, x.dtype)
    places = indices.expand(x.shape).reshape(flat)
    return zeros.emit("scatter", x.reshape(flat), places, accumulate=accumulate, axes=[split], wrap=False)


@lowers(aten.adaptive_max_pool2d_backward.default, aten.adaptive_max_pool3d_backward.default)
def adaptive_max_pool_backward(call: Call, g: Value, _x: Value, indices: Value) -> Value:
    return scatter_into_planes(call, g, indices, accumulate=True)


@lowers(aten.fractional_max_pool2d_backward.default, aten.fractional_max_pool3d_backward.default)
def fractional_max_pool_backward(
    call: Call, g: Value, _x: Value, _window: Shape, _sizes: Shape, indices: Value
) -> Value:
    return scatter_into_planes(call, g, indices, accumulate=True)


@lowers(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(call: Call, x: Value, indices: Value, *_settings: Any) -> Value:
    return scatter_into_planes(call, x, indices, accumulate=False)


def fractional_starts(samples: Value, size: Size, count: Size, window: int) -> Value:
    """Where each window begins along the last axis of the result. `samples` has size 1 there."""
    builder, dtype = samples.builder, samples.dtype
    step = builder.tensor(size - window, dtype) / builder.tensor(_core.maximum(count - 1, 1), dtype)
    turn = builder.iota([count], 0)
    starts = ((turn.to(dtype) + samples) * step).to(torch.int64) - (samples * step).to(torch.int64)
    return where(turn.eq(count - 1), size - window, starts)


@lowers(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional_max_pool(call: Call, x: Value, _window: Shape, _sizes: Shape, samples: Value) -> tuple[Value, Value]:
    x, rank, counts = batched(call, x), spatial_rank(call), sizes_of(call)
    planes, window = x.shape[:2], per_axis(call, "kernel_size", rank)
    samples = samples.slice(0, 0, planes[0])
    places = call.builder.full((), 0, torch.int64)  # grows to [n, c, counts..., window...]
    for axis, (size, count, span) in enumerate(zip(x.shape[2:], counts, window, strict=True)):
        sample = samples.slice(2, 1 - axis if rank == 2 else axis, 1)  # in two dimensions the width's comes first
        starts = fractional_starts(sample, size, count, span).reshape(
            (*planes, *replaced((1,) * 2 * rank, axis, count))
        )
        places = places * size + starts + call.builder.iota([span], 0).along(rank + axis, 2 * rank)
    places = places.reshape((*planes, product(counts) * product(window)))
    taps = x.reshape((*planes, product(x.shape[2:]))).gather([2], places)
    maxima, winners = call.builder.emit_all("adaptive_max_pool", taps, shape=[product(counts)])
    return maxima.reshape(call.shape), places.gather([2], winners).reshape(call.shape)
