"""New tensors, copies and conversions. The layout of a result is the one that tracing found."""

import math
from functools import partial
from typing import Any

import torch

from hagane._lowerings.masks import as_rows, true_positions
from hagane._nodes import aten, prims
from hagane._registry import Call, lowers
from hagane._value import Operand, Size, Unsupported, Value, where


@lowers(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero, aten._efficientzerotensor)
@lowers(aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided, aten.empty_permuted)
def zeros(call: Call, *_arguments: Any) -> Value:
    return call.full(0)


@lowers(aten.ones, aten.ones_like, aten.new_ones)
def ones(call: Call, *_arguments: Any) -> Value:
    return call.full(1)


@lowers(aten.full.default, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor)
def full(call: Call, *arguments: Any) -> Value:
    return call.full(call.stored(arguments[-1]))


@lowers(aten.clone, aten._to_copy, aten.lift_fresh_copy, aten.alias_copy, aten.detach_copy, prims.convert_element_type)
@lowers(aten.conj_physical, aten._conj_physical, aten._lazy_clone, prims.clone)
def clone(_call: Call, x: Value, *_arguments: Any) -> Value:
    return x


@lowers(aten.copy.default)
def copy(call: Call, _target: Value, source: Operand, _non_blocking: bool) -> Value:
    return call.full(source)


@lowers(aten.arange)
def arange(call: Call, *bounds: Operand) -> Value:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    # Eager counts in a wider type and rounds each element once. For integers it truncates the start and the step.
    exact = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float64}
    dtype = exact.get(call.dtype, torch.float64) if call.dtype.is_floating_point else torch.int64
    positions = call.builder.iota(call.shape, 0)
    if isinstance(start, int) and isinstance(step, int):
        return positions * step + start
    return positions.to(dtype) * call.builder.tensor(step, dtype) + call.builder.tensor(start, dtype)


@lowers(prims.iota)
def iota(call: Call, _length: Size, *, start: Size, step: Size, requires_grad: bool) -> Value:
    return call.builder.iota(call.shape, 0) * step + start


@lowers(aten.eye)
def eye(call: Call, *_sizes: Size) -> Value:
    return call.builder.iota(call.shape, 0).eq(call.builder.iota(call.shape, 1))


def evenly_spaced(call: Call, first: Value, last: Value, steps: Size) -> Value:
    """Each half counts from its own end, so that both ends are exact."""
    positions = call.builder.iota([steps], 0)
    step = (last - first) / call.builder.tensor(steps - 1, first.dtype)
    rising = first + step * positions.to(first.dtype)
    falling = last - step * (steps - 1 - positions).to(first.dtype)
    return where(positions.eq(0), first, where(positions < steps // 2, rising, falling))


@lowers(aten.linspace)
def linspace(call: Call, start: Operand, end: Operand, steps: Size) -> Value:
    if call.dtype == torch.bool:
        raise Unsupported("bools cannot be spaced")
    dtype = call.dtype if call.dtype.is_floating_point else torch.float64
    return evenly_spaced(call, call.stored(start).to(dtype).widen(), call.stored(end).to(dtype).widen(), steps)


@lowers(aten.logspace)
def logspace(call: Call, start: Operand, end: Operand, steps: Size, base: Operand) -> Value:
    first, last = ((call.builder.tensor(x, torch.float64) if steps == 1 else call.stored(x)) for x in (start, end))
    exponents = evenly_spaced(call, first.to(torch.float64), last.to(torch.float64), steps)
    return exponents.full_like(base).emit("pow", exponents)


def triangle_indices(lower: bool, call: Call, rows: Size, columns: Size, offset: Size) -> Value:
    above = call.builder.iota([rows, columns], 1) - call.builder.iota([rows, columns], 0)
    positions = true_positions(above <= offset if lower else above >= offset, call.shape[1])
    return as_rows(positions, above.shape).transpose(0, 1)


lowers(aten.tril_indices)(partial(triangle_indices, True))
lowers(aten.triu_indices)(partial(triangle_indices, False))


def window_phases(call: Call, length: Size, periodic: bool) -> Value:
    """From 0 to 1 across the window. A window of one element lies at its middle."""
    if not call.dtype.is_floating_point:
        raise Unsupported("a window is made of floats")
    positions = call.builder.iota([length], 0).to(torch.float64)
    return where(positions.full_like(length).eq(1), 0.5, positions / (length if periodic else length - 1))


def cosine_window(call: Call, length: Size, periodic: bool, *weights: float) -> Value:
    angles = window_phases(call, length, periodic) * math.tau
    total = sum(((angles * k).emit("cos") * weight for k, weight in enumerate(weights)), angles.full_like(0))
    return where(total.full_like(length).eq(1), 1, total)


@lowers(aten.hann_window)
def hann_window(call: Call, length: Size, periodic: bool = True) -> Value:
    return cosine_window(call, length, periodic, 0.5, -0.5)


@lowers(aten.hamming_window)
def hamming_window(call: Call, length: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46) -> Value:
    return cosine_window(call, length, periodic, alpha, -beta)


@lowers(aten.blackman_window)
def blackman_window(call: Call, length: Size, periodic: bool = True) -> Value:
    return cosine_window(call, length, periodic, 0.42, -0.5, 0.08)


@lowers(aten.bartlett_window)
def bartlett_window(call: Call, length: Size, periodic: bool = True) -> Value:
    return 1 - abs(window_phases(call, length, periodic) * 2 - 1)
