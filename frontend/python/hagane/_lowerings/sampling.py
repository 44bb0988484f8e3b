"""Sampling images and volumes at the points of a grid.

The work has the axes [batch, channel, point, taps along the first spatial axis, taps along the second, ...].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch

from hagane._nodes import aten
from hagane._registry import Call, decompose, lowers
from hagane._value import Size, Unsupported, Value, pointwise, product, where

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
CUBIC_SHARPNESS = -0.75

decompose(aten.affine_grid_generator)


@dataclass
class Taps:
    """The elements along one axis that each point is interpolated from."""

    index: Value
    inside: Value
    weight: Value
    slope: Value  # of the weight, by the grid's coordinate


def padded(place: Value, size: Size, padding: int, align_corners: bool) -> tuple[Value, Value]:
    """A place beyond the edges as one within them, and its derivative."""
    slope = place.full_like(1)
    if padding == REFLECTION:
        low, span = (0.0, place.full_like(size - 1)) if align_corners else (-0.5, place.full_like(size))
        folded = pointwise("rem", abs(place - low), span * 2)
        slope = where((place < low) ^ (folded > span), -slope, slope)
        place = where(span.eq(0), 0, folded.minimum(span * 2 - folded) + low)
    if padding != ZEROS:
        slope = where((place > 0) & (place < size - 1), slope, 0)
        place = where(place > 0, place.minimum(size - 1), 0)
    return place, slope


def cubic_kernel(distance: Value) -> tuple[Value, Value]:
    """Keys's kernel and its derivative."""
    a, t = CUBIC_SHARPNESS, abs(distance)
    weight = where(t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, ((a * t - 5 * a) * t + 8 * a) * t - 4 * a)
    slope = where(t <= 1, (3 * (a + 2) * t - 2 * (a + 3)) * t, (3 * a * t - 10 * a) * t + 8 * a)
    return weight, where(distance < 0, -slope, slope)


def taps_along(axis: int, coordinate: Value, size: Size, mode: int, padding: int, align_corners: bool) -> Taps:
    scale = coordinate.full_like(size - 1 if align_corners else size) / 2
    place = (coordinate + 1) * scale - (0 if align_corners else 0.5)
    offsets = coordinate.builder.iota([4 if mode == CUBIC else 2], 0).along(axis, place.rank).to(place.dtype)
    if mode == CUBIC:
        below = place.emit("floor")
        weight, slope = cubic_kernel(place - below - (offsets - 1))
        tap = padded(below + (offsets - 1), size, padding, align_corners)[0]
    else:
        place, slope = padded(place, size, padding, align_corners)
        if mode == NEAREST:
            tap, weight, slope = place.emit("round"), place.full_like(1), place.full_like(0)
        else:
            below = place.emit("floor")
            tap, weight = below + offsets, where(offsets > 0, place - below, 1 - (place - below))
            slope = slope * (offsets * 2 - 1)
    inside = (tap >= 0) & (tap < size)
    return Taps(where(inside, tap, 0).to(torch.int64), inside, weight, slope * scale)


class Sampler:
    def __init__(self, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> None:
        batch, channels, *sizes = x.shape
        if grid.dtype != x.dtype or 0 in sizes or (mode == CUBIC and len(sizes) != 2):
            raise Unsupported("the grid or the mode does not suit the input")
        self.axes = list(range(3, 3 + len(sizes)))
        self.planes = x.widen().reshape([batch, channels, 1, *sizes])
        self.points = (product(grid.shape[1:-1]), *(1,) * len(sizes))
        # The grid names the last axis first.
        coordinates = (grid.widen().slice(-1, i, 1).reshape([batch, 1, *self.points]) for i in range(len(sizes)))
        self.taps = [
            taps_along(axis, coordinate, self.planes.shape[axis], mode, padding, align_corners)
            for axis, coordinate in zip(reversed(self.axes), coordinates, strict=True)
        ]
        self.inside = reduce(Value.__and__, (taps.inside for taps in self.taps))

    def values(self) -> Value:
        return where(self.inside, self.planes.gather(self.axes[::-1], *(taps.index for taps in self.taps)), 0)

    def weights(self, differentiated: Taps | None = None) -> Value:
        return reduce(Value.__mul__, (taps.slope if taps is differentiated else taps.weight for taps in self.taps))

    def spread(self, amounts: Value) -> Value:
        """The input's gradient, given those of the points."""
        batch, channels, _, *sizes = self.planes.shape
        place = self.taps[-1].index
        for taps, size in zip(self.taps[-2::-1], sizes[1:], strict=True):
            place = place * size + taps.index
        terms = where(self.inside, amounts * self.weights(), 0).reshape([batch, channels, product(place.shape[2:])])
        total = amounts.builder.full([batch, channels, product(sizes)], 0, terms.dtype)
        return total.scatter([2], terms, place.reshape([batch, 1, terms.shape[2]]), accumulate=True)


@lowers(aten.grid_sampler_2d, aten.grid_sampler_3d)
def grid_sample(call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    sampler = Sampler(x, grid, mode, padding, align_corners)
    return (sampler.values() * sampler.weights()).reduce("sum", sampler.axes).reshape(call.shape)


@lowers(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def grid_sample_backward(
    call: Call, gradient: Value, x: Value, grid: Value, mode: int, padding: int, align: bool, _wanted: Sequence[bool]
) -> tuple[Value, Value]:
    sampler = Sampler(x, grid, mode, padding, align)
    amounts = gradient.widen().reshape([*x.shape[:2], *sampler.points])
    pulls = sampler.values() * amounts
    columns = [(pulls * sampler.weights(taps)).reduce("sum", [1, *sampler.axes]) for taps in sampler.taps]
    return sampler.spread(amounts).reshape(x.shape), call.builder.concat(columns, pulls.rank - 1).reshape(grid.shape)


@lowers(aten.cudnn_grid_sampler.default)
def cudnn_grid_sample(call: Call, x: Value, grid: Value) -> Value:
    return grid_sample(call, x, grid, LINEAR, ZEROS, True)


@lowers(aten.cudnn_grid_sampler_backward.default)
def cudnn_grid_sample_backward(call: Call, x: Value, grid: Value, gradient: Value) -> tuple[Value, Value]:
    return grid_sample_backward(call, gradient, x, grid, LINEAR, ZEROS, True, (True, True))
