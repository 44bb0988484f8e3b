"""Between PyTorch's strided tensors and the dense, row-major memory that a Program reads and writes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

import torch

from hagane import _core
from hagane._sizes import Sizes
from hagane._value import Shape, Size, Unsupported, Value, dtype_name, inverse, row_major_strides


def require_plain(tensor: torch.Tensor) -> None:
    dtype_name(tensor.dtype)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Unsupported("only strided tensors are supported")


@torch.fx.node.has_side_effect
def require_offset(tensor: torch.Tensor, offset: int) -> None:
    if tensor.storage_offset() != offset:
        raise _core.Error(
            f"as_strided: a graph that writes to an input at the storage offset {offset} was given one at "
            f"{tensor.storage_offset()}: leave out as_strided's offset, or pass the tensor that the input is a view of"
        )


def reach(shape: Shape, strides: Shape) -> Size:
    """How many elements lie from the first to the last, both included."""
    last = sum(((size - 1) * stride for size, stride in zip(shape, strides, strict=True)), 0)
    is_filled: Size = reduce(_core.minimum, (1, *shape))  # a symbolic size may turn out to be 0
    return _core.maximum(last + 1, 0) * is_filled


@dataclass(frozen=True)
class Layout:
    dtype: torch.dtype
    shape: Shape
    strides: Shape

    @staticmethod
    def of(tensor: torch.Tensor, sizes: Sizes) -> Layout:
        require_plain(tensor)
        return Layout(tensor.dtype, sizes.shape(tensor.shape), sizes.strides(tensor))

    @staticmethod
    def row_major(dtype: torch.dtype, shape: Shape) -> Layout:
        return Layout(dtype, shape, row_major_strides(shape))

    @cached_property
    def order(self) -> list[int] | None:
        """The axes from the outermost to the innermost, or None if there are gaps or overlaps."""
        order = list(range(len(self.shape)))
        if 0 in self.shape:
            return order
        places = [axis for axis in order if self.shape[axis] != 1]
        left = set(places)
        stride: Size = 1
        for place in reversed(places):
            axis = next((axis for axis in left if self.strides[axis] == stride), None)
            if axis is None:
                return None
            left.remove(axis)
            order[place] = axis
            stride = stride * self.shape[axis]
        return order

    @property
    def memory_shape(self) -> Shape:
        if self.order is None:
            return (reach(self.shape, self.strides),)
        return tuple(self.shape[axis] for axis in self.order)

    def read(self, memory: Value) -> Value:
        """The tensor that lies in `memory`."""
        if self.order is None:
            return memory.strided(self.shape, self.strides)
        return memory.reshape(self.memory_shape).permute(inverse(self.order))

    def write(self, value: Value, memory: Value | None = None) -> Value:
        """The memory in which `value` lies. Its gaps hold what they do in `memory`, or else zeros."""
        if self.order is not None:
            return value.permute(self.order)
        if memory is None:
            memory = value.builder.full(self.memory_shape, 0, self.dtype)
        for axis, stride in enumerate(self.strides):
            if stride == 0:
                value = value.slice(axis, 0, 1)
        return memory.overwrite(value, self.strides)
