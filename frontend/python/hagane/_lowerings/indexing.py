"""Reading at positions that tensors give."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from hagane._lowerings.masks import coordinates, count_true, is_mask, true_positions
from hagane._nodes import aten
from hagane._registry import Call, counts, lowers
from hagane._value import Operand, Shape, Size, Unsupported, Value, broadcast_shapes, inverse, product, where


@dataclass
class Selection:
    """What a list of index tensors picks out of a tensor."""

    order: list[int]  # of the tensor's axes, with the indexed ones side by side
    first: int  # the place of the first of them
    indices: list[Value]
    shape: Shape  # that the indices broadcast to

    @staticmethod
    def of(x: Value, indices: Sequence[Value | None]) -> "Selection":
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if not given or len(indices) > x.rank:
            raise Unsupported("it has no indices, or too many")
        axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
        # The indices' shape goes where their axes were, or to the front if those lay apart.
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        shape = broadcast_shapes(*(index.shape for index in given.values()))
        return Selection([*others[:first], *axes, *others[first:]], first, list(given.values()), shape)

    def read(self, x: Value) -> Value:
        x = x.permute(self.order)
        end = self.first + len(self.indices)
        front, back = x.shape[: self.first], x.shape[end:]
        extra = max(len(self.shape) - len(self.indices), 0)
        x = x.reshape((*x.shape[:end], *(1,) * extra, *back))
        spare = (1,) * (x.rank - self.first - len(self.shape))
        indices = [index.expand(self.shape).reshape(self.shape + spare) for index in self.indices]
        return x.gather(list(range(self.first, end)), *indices, wrap=True).reshape(front + self.shape + back)

    def write(self, x: Value, values: Value, accumulate: bool) -> Value:
        x = x.permute(self.order)
        end = self.first + len(self.indices)
        front, back = x.shape[: self.first], x.shape[end:]
        listed = (product(self.shape), *(1,) * (len(self.indices) - 1))
        values = broadcast_values(values, front + self.shape + back).reshape(front + listed + back)
        indices = [index.expand(self.shape).along(self.first, x.rank) for index in self.indices]
        written = x.scatter(list(range(self.first, end)), values, *indices, accumulate=accumulate, wrap=True)
        return written.permute(inverse(self.order))


def broadcast_values(values: Value, shape: Shape) -> Value:
    """What is assigned to a selection may have more axes than it, if they have size 1."""
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    pairs = zip(values.shape, shape[len(shape) - values.rank :], strict=True)
    wanted = tuple(1 if old == 1 else new for old, new in pairs)
    return values.with_sizes(wanted, "the values have the size {} where the indices select {}").expand(shape)


def without_masks(indices: Sequence[Value | None], count: Size) -> list[Value | None]:
    """Puts the coordinates of the `count` true elements of a mask in its place."""
    plain: list[Value | None] = []
    for index in indices:
        if index is not None and is_mask(index):
            plain += coordinates(true_positions(index, count), index.shape)
        else:
            plain.append(index)
    return plain


def masks_among(indices: Sequence[Value | None]) -> list[Value]:
    masks = [index for index in indices if index is not None and is_mask(index)]
    if len(masks) > 1 or any(mask.rank == 0 for mask in masks):
        raise Unsupported("it has several masks, or one with no axes")
    return masks


@counts(aten.index.Tensor)
def count_indexed(_call: Call, _x: Value, indices: Sequence[Value | None]) -> Value:
    return count_true(masks_among(indices)[0])


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    if not masks_among(indices):
        return Selection.of(x, indices).read(x)
    if any(index is not None and not is_mask(index) and index.shape[-1:] not in ((), (1,)) for index in indices):
        raise Unsupported("a mask broadcasts with another index")
    trial = Selection.of(x, without_masks(indices, 1))
    count = call.shape[trial.first + len(trial.shape) - 1]
    return call.with_count(Selection.of(x, without_masks(indices, count)).read(x), count)


def clamped(x: Value, indices: Sequence[Value | None]) -> list[Value | None]:
    pairs = zip(indices, x.shape, strict=False)
    return [None if index is None else index.maximum(-size).minimum(size - 1) for index, size in pairs]


@lowers(aten._unsafe_masked_index)
def masked_index(call: Call, x: Value, mask: Value, indices: Sequence[Value | None], fill: Operand) -> Value:
    return call.full(fill) if x.count == 0 else where(mask, index(call, x, clamped(x, indices)), call.cast(fill))


def cropped(x: Value, shape: Shape, spared: int | None = None) -> Value:
    """The corner of `x` that has this shape, but all of the `spared` axis."""
    for axis, size in enumerate(shape):
        if axis != spared and x.shape[axis] != size:
            x = x.slice(axis, 0, size)
    return x


@lowers(aten.gather.default)
def gather(call: Call, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    if index.count == 0:
        return call.full(0)
    x, index = x.at_least_1d(), index.at_least_1d()
    return cropped(x, index.shape, x.axis(dim)).gather([x.axis(dim)], index)


@lowers(aten.index_select.default)
def index_select(_call: Call, x: Value, dim: int, index: Value) -> Value:
    x = x.at_least_1d()
    return x.gather([x.axis(dim)], index.along(x.axis(dim), x.rank))


@lowers(aten.take)
def take(_call: Call, x: Value, index: Value) -> Value:
    if index.dtype != torch.int64:
        raise Unsupported("the index must be int64")
    return Selection.of(x.flatten(), [index]).read(x.flatten())
