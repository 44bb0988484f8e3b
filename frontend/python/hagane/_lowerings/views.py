"""Ops that only rearrange. Their sizes are the ones that tracing found, so few of them look at their arguments."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from hagane import _core
from hagane._layout import Layout, reach
from hagane._nodes import aten, example, prims
from hagane._registry import Call, lowers
from hagane._value import Shape, Size, Unsupported, Value, pointwise, replaced, row_major_strides, wrapped

INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@lowers(aten.view.default, aten.view_copy.default, aten._unsafe_view, aten._reshape_alias, aten._reshape_copy)
@lowers(aten.reshape.default, aten.squeeze, aten.squeeze_copy, aten.unsqueeze, aten.unsqueeze_copy)
@lowers(aten.alias, aten.detach, aten.lift_fresh, prims.view_of, prims.squeeze, prims.split_dim, prims.collapse_view)
def reshape(call: Call, x: Value, *_arguments: Any) -> Value:
    return x.reshape(call.shape)


@lowers(aten.expand, aten.expand_copy)
def expand(call: Call, x: Value, _sizes: Shape, implicit: bool) -> Value:
    return x.expand(call.shape)


@lowers(prims.broadcast_in_dim)
def broadcast_in_dim(call: Call, x: Value, shape: Shape, places: Sequence[int]) -> Value:
    sizes = dict(zip(places, x.shape, strict=True))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]).expand(call.shape)


@lowers(aten.permute, aten.permute_copy, prims.transpose)
def permute(_call: Call, x: Value, dims: Sequence[int]) -> Value:
    return x.permute(dims)


@lowers(aten.transpose.int, aten.transpose_copy.int, aten.t, aten.t_copy)
def transpose(_call: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    return x.transpose(first, second)


def slice_start(start: Size | None, size: Size) -> Size:
    """Where a slice begins, unless it is empty."""
    return 0 if start is None else _core.maximum(wrapped(start, size), 0)


@lowers(aten.slice.Tensor, aten.slice_copy.Tensor)
def slice_(call: Call, x: Value, dim: int, start: Size | None, _end: Size | None, step: Size) -> Value:
    axis = x.axis(dim)
    first, count = slice_start(start, x.shape[axis]), call.shape[axis]
    if count == 0:
        return call.full(0)
    if isinstance(step, int):
        return x.slice(axis, first, count, step)
    strides = row_major_strides(x.shape)
    return x.strided(call.shape, replaced(strides, axis, strides[axis] * step), strides[axis] * first)


@lowers(aten.select.int, aten.select_copy.int, aten.narrow_copy)
def narrow(_call: Call, x: Value, dim: int, start: Size, length: Size = 1) -> Value:
    return x.slice(dim, wrapped(start, x.shape[dim]), length)


@lowers(aten.split.Tensor, aten.split_copy.Tensor, aten.unsafe_split)
@lowers(aten.split_with_sizes, aten.split_with_sizes_copy, aten.unsafe_split_with_sizes)
def split(call: Call, x: Value, _sizes: Any, dim: int) -> list[Value]:
    parts: list[Value] = []
    start: Size = 0
    for position in range(len(example(call.node))):
        size = call.shape_of(position)[dim]
        parts.append(x.slice(dim, start, size))
        start = start + size
    return parts


@lowers(aten.unbind.int, aten.unbind_copy.int)
def unbind(call: Call, x: Value, dim: int) -> list[Value]:
    return [x.slice(dim, position, 1) for position in range(len(example(call.node)))]


@lowers(aten.flip, prims.rev)
def flip(_call: Call, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = x.slice(dim, x.shape[dim] - 1, x.shape[dim], -1)
    return x


def diagonal_region(shape: Shape, offset: Size, first: int, second: int) -> tuple[Shape, Size]:
    """The strides and the offset of a diagonal of a row-major tensor."""
    strides = row_major_strides(shape)
    first, second = first % len(shape), second % len(shape)
    others = (stride for axis, stride in enumerate(strides) if axis not in (first, second))
    start = _core.maximum(offset, 0) * strides[second] + _core.maximum(-offset, 0) * strides[first]
    return (*others, strides[first] + strides[second]), start


@lowers(aten.diagonal.default, aten.diagonal_copy)
def diagonal(call: Call, x: Value, offset: Size, first: int, second: int) -> Value:
    return x.strided(call.shape, *diagonal_region(x.shape, offset, first, second))


@lowers(aten.unfold, aten.unfold_copy)
def unfold(call: Call, x: Value, dim: int, _size: Size, step: Size) -> Value:
    if x.rank == 0:
        return x.expand(call.shape)
    strides = row_major_strides(x.shape)
    return x.strided(call.shape, (*replaced(strides, x.axis(dim), strides[dim] * step), strides[dim]))


def memory_under(call: Call) -> tuple[Value, Size]:
    """The flat memory that the first argument is a view of, and where in that the argument starts."""
    segment, viewed = call.segment, call.node.args[0]
    base = segment.base(viewed)
    offsets = [segment.sizes.size(example(node).storage_offset()) for node in (viewed, base)]
    return segment.memory(base), offsets[0] - offsets[1]


def place_in_memory(call: Call, start: Size, storage_offset: Size | None) -> Size:
    if storage_offset is None:
        return start
    return storage_offset - call.segment.offset_in_storage(call.segment.base(call.node.args[0]))


def inside(memory: Value, sizes: Shape, strides: Shape, offset: Size) -> Size:
    """The offset of a view, which must not leave the memory."""
    span = reach(sizes, strides)
    first = offset * _core.minimum(span, 1)
    for low, high in ((0, first), (first + span, memory.count)):
        memory.builder.require_at_most(low, high, "the view is out of bounds for its storage")
    return offset


@lowers(aten.as_strided, aten.as_strided_copy, prims.as_strided)
def as_strided(call: Call, _x: Value, _sizes: Shape, strides: Shape, offset: Size | None) -> Value:
    memory, start = memory_under(call)
    return memory.strided(
        call.shape, strides, inside(memory, call.shape, strides, place_in_memory(call, start, offset))
    )


@lowers(aten.as_strided_scatter)
def as_strided_scatter(call: Call, x: Value, patch: Value, sizes: Shape, strides: Shape, offset: Size | None) -> Value:
    if any(stride == 0 and size != 1 for size, stride in zip(sizes, strides, strict=True)):
        raise Unsupported("it writes several elements to one place")
    memory, start = memory_under(call)
    place = inside(memory, sizes, strides, place_in_memory(call, start, offset))
    written = memory.overwrite(patch.expand(sizes), strides, place)
    layout: Layout = call.segment.layout(call.node.args[0])
    if start == 0 and layout.memory_shape == memory.shape:
        return layout.read(written)
    return written.strided(x.shape, layout.strides, start)


def reinterpreted(x: Value, dtype: torch.dtype) -> Value:
    """As another dtype of the same size."""
    return x.to(dtype) if x.dtype == dtype or torch.bool in (x.dtype, dtype) else x.emit("bitcast", dtype=dtype)


@lowers(aten.view.dtype, aten.view_copy.dtype)
def view_bits(call: Call, x: Value, dtype: torch.dtype) -> Value:
    """Elements of another size split or join along the last axis, the least significant first."""
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new or new not in INTEGERS:
        return reinterpreted(x, dtype)
    bits = reinterpreted(x, INTEGERS[old])
    if old > new:
        shifts = call.builder.iota([old // new], 0) * (8 * new)
        bits = pointwise("shr", bits.unsqueeze(-1), shifts.to(bits.dtype))
    else:
        parts = (bits.to(INTEGERS[new]) & (1 << 8 * old) - 1).reshape([*call.shape, new // old])
        bits = reduce(Value.__or__, (pointwise("shl", parts.slice(-1, i, 1), 8 * old * i) for i in range(new // old)))
    return reinterpreted(bits.to(INTEGERS[new]), dtype).reshape(call.shape)
