"""Tensors that are pieced together from others: joins, repeats, and patches written over a base."""

from collections.abc import Sequence

from hagane import _core
from hagane._lowerings.views import diagonal_region, flip, slice_start
from hagane._nodes import aten, prims
from hagane._registry import Call, decompose, lowers
from hagane._value import Shape, Size, Value, replaced, row_major_strides, where, wrapped

LARGEST_SIZE = 2**62  # a slice to the end arrives with the largest int64
MISFIT = "the source has the size {} where it needs {}"

decompose(aten._chunk_cat)


@lowers(aten.cat.default, prims.cat)
def cat(call: Call, parts: Sequence[Value], dim: int) -> Value:
    # An empty vector may stand beside tensors of any rank.
    kept = [call.cast(part) for part in parts if part.shape != (0,)]
    return call.builder.concat(kept, kept[0].axis(dim)) if kept else call.full(0)


@lowers(aten.stack)
def stack(call: Call, parts: Sequence[Value], dim: int) -> Value:
    return call.builder.concat([call.cast(part).unsqueeze(dim) for part in parts], dim % len(call.shape))


@lowers(aten.repeat)
def repeat(call: Call, x: Value, repeats: Shape) -> Value:
    sizes = (1,) * (len(repeats) - x.rank) + x.shape
    paired = x.reshape([n for size in sizes for n in (1, size)])
    return paired.expand([n for pair in zip(repeats, sizes, strict=True) for n in pair]).reshape(call.shape)


@lowers(aten.roll)
def roll(call: Call, x: Value, shifts: Shape, dims: Sequence[int]) -> Value:
    if x.count == 0:
        return x
    rolled = x.at_least_1d() if dims else x.flatten()
    for shift, dim in zip(shifts, dims or [0], strict=True):
        size = rolled.shape[dim]
        moved = shift % _core.maximum(size, 1)
        if moved != 0:
            halves = [rolled.slice(dim, size - moved, moved), rolled.slice(dim, 0, size - moved)]
            rolled = call.builder.concat(halves, rolled.axis(dim))
    return rolled.reshape(x.shape)


def write_slice(base: Value, patch: Value, axis: int, start: Size, step: Size) -> Value:
    if patch.count == 0:
        return base
    patch = patch.expand(replaced(base.shape, axis, patch.shape[axis]))
    if patch.shape == base.shape:
        return patch
    strides = row_major_strides(base.shape)
    return base.overwrite(patch, replaced(strides, axis, strides[axis] * step), strides[axis] * start)


@lowers(aten.slice_scatter)
def slice_scatter(
    _call: Call, x: Value, patch: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    axis, size = x.axis(dim), x.shape[dim]
    first = slice_start(start, size)
    is_open = end is None or (isinstance(end, int) and end >= LARGEST_SIZE)
    last = size if is_open else _core.minimum(slice_start(end, size), size)
    count = -(-_core.maximum(last - first, 0) // step)
    patch.with_sizes(replaced(x.shape, axis, count), MISFIT)  # its own sizes have the simpler forms
    return write_slice(x, patch, axis, first, step)


@lowers(aten.select_scatter)
def select_scatter(call: Call, x: Value, patch: Value, dim: int, index: Size) -> Value:
    axis, place = x.axis(dim), wrapped(index, x.shape[dim])
    for low, high in ((0, place), (place + 1, x.shape[axis])):
        call.builder.require_at_most(low, high, "the index is out of range")
    return write_slice(x, patch.with_sizes(replaced(x.shape, axis), MISFIT).unsqueeze(axis), axis, place, 1)


def write_diagonal(base: Value, patch: Value, offset: Size, first: int, second: int) -> Value:
    return base.overwrite(patch, *diagonal_region(base.shape, offset, first, second))


@lowers(aten.diagonal_scatter)
def diagonal_scatter(_call: Call, x: Value, patch: Value, offset: Size, first: int, second: int) -> Value:
    others = (size for axis, size in enumerate(x.shape) if axis not in (x.axis(first), x.axis(second)))
    rows, columns = x.shape[first] + _core.minimum(offset, 0), x.shape[second] - _core.maximum(offset, 0)
    length = _core.maximum(_core.minimum(rows, columns), 0)
    return write_diagonal(x, patch.with_sizes((*others, length), MISFIT), offset, first, second)


@lowers(aten.slice_backward)
def slice_backward(call: Call, gradient: Value, _sizes: Shape, dim: int, start: Size, _end: Size, step: Size) -> Value:
    return write_slice(call.full(0), gradient, gradient.axis(dim), slice_start(start, call.shape[dim]), step)


@lowers(aten.select_backward)
def select_backward(call: Call, gradient: Value, sizes: Shape, dim: int, index: Size) -> Value:
    axis = dim % len(sizes)
    chosen = call.builder.iota([sizes[axis]], 0).eq(wrapped(index, sizes[axis]))
    return where(chosen.along(axis, len(sizes)), gradient.unsqueeze(axis), 0)


@lowers(aten.diagonal_backward)
def diagonal_backward(call: Call, gradient: Value, _sizes: Shape, offset: Size, first: int, second: int) -> Value:
    return write_diagonal(call.full(0), gradient, offset, first, second)


@lowers(aten.diag_embed)
def diag_embed(call: Call, x: Value, offset: Size, first: int, second: int) -> Value:
    return write_diagonal(call.full(0), x, offset, first, second)


@lowers(aten.unfold_backward)
def unfold_backward(call: Call, gradient: Value, _sizes: Shape, dim: int, size: Size, step: Size) -> Value:
    if not call.shape:
        return gradient.reduce("sum")
    axis, rank = dim % len(call.shape), len(call.shape)
    windows = gradient.permute([*range(axis + 1), rank, *range(axis + 1, rank)])
    grid = (windows.shape[axis], size)
    places = (call.builder.iota(grid, 0) * step + call.builder.iota(grid, 1)).along(axis, rank)
    terms = windows.reshape(replaced(call.shape, axis, places.count))
    return call.full(0).scatter([axis], terms, places, accumulate=True)


@lowers(aten.rot90)
def rot90(call: Call, x: Value, turns: int, dims: Sequence[int]) -> Value:
    for _ in range(turns % 4):
        x = flip(call, x, [dims[1]]).transpose(*dims)
    return x


@lowers(aten.block_diag)
def block_diag(call: Call, blocks: Sequence[Value]) -> Value:
    bands: list[Value] = []
    before: Size = 0
    for block in blocks:
        matrix = call.cast(block).reshape((1,) * (2 - block.rank) + block.shape)
        bands.append(matrix.pad(1, before, call.shape[1] - before - matrix.shape[1]))
        before = before + matrix.shape[1]
    return call.builder.concat(bands, 0)
