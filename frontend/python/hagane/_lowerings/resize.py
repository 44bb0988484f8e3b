"""Antialiased resizing. PyTorch spells the plain kinds out as indexing while it traces, so they never arrive whole."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from hagane._lowerings.convolution import fixed
from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Shape, Unsupported, Value, compute_dtype, replaced, where

CUBIC_SLOPE = -0.5  # of the kernel, at its neighbours


def triangle(t: Value) -> Value:
    return (1 - t).maximum(0)


def cubic(t: Value) -> Value:
    near = ((CUBIC_SLOPE + 2) * t - (CUBIC_SLOPE + 3)) * t * t + 1
    return where(t < 1, near, where(t < 2, (((t - 5) * t + 8) * t - 4) * CUBIC_SLOPE, 0))


@dataclass(frozen=True)
class Filter:
    radius: int
    at: Callable[[Value], Value]  # a distance


def filter_of(call: Call) -> Filter:
    return Filter(2, cubic) if "bicubic" in call.node.target.name() else Filter(1, triangle)


class Taps:
    """The old elements that each new one is made of, along one axis. All members are [new, taps]."""

    def __init__(self, call: Call, old: int, new: int, align_corners: bool, scale: float | None) -> None:
        if not call.dtype.is_floating_point:
            raise Unsupported("only floats are resized with antialiasing")
        step = (old - 1) / (new - 1) if align_corners and new > 1 else 0.0
        if not align_corners:
            step = 1 / scale if scale else old / new
        kernel, stretch = filter_of(call), max(step, 1.0)
        reach = kernel.radius * stretch
        shape = (new, 2 * math.ceil(reach) + 1)
        centres = (call.builder.iota(shape, 0).to(compute_dtype(call.dtype)) + 0.5) * step
        places = (centres - reach + 0.5).to(torch.int64).maximum(0) + call.builder.iota(shape, 1)
        self.used = places < (centres + reach + 0.5).to(torch.int64).minimum(old)
        self.places = places.minimum(old - 1)
        weights = where(self.used, kernel.at(abs((places.to(centres.dtype) - centres + 0.5) * (1 / stretch))), 0)
        total = weights.reduce("sum", 1)
        self.weights = where(total.eq(0), weights, weights / total)

    def resize(self, x: Value) -> Value:
        """The last axis."""
        shape = (*x.shape[:-1], *self.places.shape)
        places = self.places.reshape([self.places.count]).expand((*x.shape[:-1], self.places.count))
        taps = x.emit("gather", places, axes=[x.rank - 1], wrap=False).reshape(shape)
        return where(self.used, taps * self.weights, 0).reduce("sum", -1).reshape(shape[:-1])

    def resize_backward(self, g: Value, old: int) -> Value:
        shares = where(self.used, g.unsqueeze(-1) * self.weights, 0).reshape((*g.shape[:-1], self.places.count))
        places = self.places.reshape([self.places.count]).expand(shares.shape)
        zeros = g.builder.full(replaced(g.shape, g.rank - 1, old), 0, g.dtype)
        return zeros.emit("scatter", shares, places, accumulate=True, axes=[g.rank - 1], wrap=False)


@lowers(aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default)
def resize(call: Call, x: Value, _sizes: Shape, align_corners: bool, *scales: float | None) -> Value:
    x = x.widen()
    for axis in (-1, -2):
        old, new = fixed(call, "self")[axis], fixed(call, "output_size")[axis]
        if old != new:
            x = Taps(call, old, new, align_corners, scales[axis]).resize(x.transpose(axis, -1)).transpose(axis, -1)
    return x


@lowers(aten._upsample_bilinear2d_aa_backward.default, aten._upsample_bicubic2d_aa_backward.default)
def resize_backward(
    call: Call, g: Value, _sizes: Shape, _old_shape: Shape, align_corners: bool, *scales: float | None
) -> Value:
    g = g.widen()
    for axis in (-2, -1):
        old, new = fixed(call, "input_size")[axis], fixed(call, "output_size")[axis]
        if old != new:
            taps = Taps(call, old, new, align_corners, scales[axis])
            g = taps.resize_backward(g.transpose(axis, -1), old).transpose(axis, -1)
    return g
