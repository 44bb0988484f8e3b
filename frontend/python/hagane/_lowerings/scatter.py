"""Writing at positions that tensors give."""

from collections.abc import Sequence

import torch

from hagane import _core
from hagane._lowerings.indexing import Selection, broadcast_values, clamped, cropped, masks_among, without_masks
from hagane._lowerings.masks import count_true, ranks
from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Operand, Unsupported, Value, pointwise, replaced, row_major_strides, where

PRODUCTS = ("prod", "multiply")


def identity(reduction: str, dtype: torch.dtype) -> float:
    if reduction not in ("amax", "amin"):
        return int(reduction in PRODUCTS)
    if dtype.is_floating_point:
        return torch.inf if reduction == "amin" else -torch.inf
    if dtype == torch.bool:
        return reduction == "amin"
    return torch.iinfo(dtype).max if reduction == "amin" else torch.iinfo(dtype).min


def combine(x: Value, axis: int, index: Value, source: Value, reduction: str | None, include_self: bool) -> Value:
    if not include_self and reduction is not None:
        x = x.scatter([axis], x.builder.full((), identity(reduction, x.dtype), x.dtype), index)
    if reduction in (None, "add", "sum"):
        return x.scatter([axis], source, index, accumulate=reduction is not None)
    if reduction == "mean":
        terms = x.builder.full(x.shape, int(include_self), x.dtype)
        terms = terms.scatter([axis], x.builder.full((), 1, x.dtype), index, accumulate=True)
        total = x.scatter([axis], source, index, accumulate=True)
        return pointwise("div" if x.is_float else "floor_divide", total, where(terms.eq(0), 1, terms))
    if reduction in PRODUCTS:
        op = "scatter_min" if x.dtype == torch.bool else "scatter_mul"
    elif reduction in ("amax", "amin"):
        op = "scatter_max" if reduction == "amax" else "scatter_min"
    else:
        raise Unsupported(f"there is no reduction '{reduction}'")
    return x.combine(op, [axis], source, index, wrap=False)


@lowers(aten.scatter, aten.scatter_reduce)
def scatter(
    call: Call, x: Value, dim: int, index: Value, source: Operand, reduce: str | None = None, include_self: bool = True
) -> Value:
    if index.count == 0:
        return x
    x, index = x.at_least_1d(), index.at_least_1d()
    source = call.stored(source)
    corner = cropped(x, index.shape, x.axis(dim))
    source = cropped(source, index.shape) if source.rank else source
    written = combine(corner, x.axis(dim), index, source, reduce, include_self)
    return written if corner is x else x.overwrite(written, row_major_strides(x.shape))


@lowers(aten.scatter_add)
def scatter_add(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(call, x, dim, index, source, "sum")


@lowers(aten.index_copy, aten.index_reduce)
def index_reduce(
    _call: Call, x: Value, dim: int, index: Value, source: Value, reduce: str | None = None, include_self: bool = True
) -> Value:
    x, source = x.at_least_1d(), source.at_least_1d()
    axis = x.axis(dim)
    if source.rank != x.rank or source.dtype != x.dtype:
        raise Unsupported("the source does not fit")
    if any(
        isinstance(n, int) and source.shape[a] == 1 != n for a, n in enumerate(replaced(x.shape, axis, index.count))
    ):
        raise Unsupported("the source does not broadcast")
    return combine(x, axis, index.along(axis, x.rank), source, reduce, include_self)


@lowers(aten.index_add)
def index_add(call: Call, x: Value, dim: int, index: Value, source: Value, *, alpha: Operand) -> Value:
    is_one = isinstance(alpha, int | float) and alpha == 1
    return index_reduce(call, x, dim, index, source if is_one else source * call.stored(alpha), "sum")


@lowers(aten.index_fill)
def index_fill(call: Call, x: Value, dim: int, index: Value, fill: Operand) -> Value:
    x = x.at_least_1d()
    return x.scatter([x.axis(dim)], call.stored(fill), index.along(x.axis(dim), x.rank), wrap=True)


def put_under_mask(call: Call, x: Value, first: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """Needs no count: each true element fetches the value that its rank among them names."""
    front, back = x.shape[:first], x.shape[first + mask.rank :]
    count = values.shape[-1 - len(back)] if values.rank > len(back) else 1
    values = broadcast_values(values, (*front, count, *back))
    if first + mask.rank > x.rank:
        raise Unsupported("the mask has too many axes")
    mask = mask.to(torch.bool).with_sizes(x.shape[first : first + mask.rank], "the mask has the size {} where {} fits")
    if count != 1:
        total = count_true(mask)
        agree = total.eq(count) | total.full_like(count).eq(1)
        places = call.checked(ranks(mask), agree, "the values and the true elements of the mask differ in number")
        if not _core.prove_le(1, count):
            values = values.pad(first, 0, 1)
        places = places.minimum(count - 1).maximum(0)
        values = values.gather([first], places.along(first, values.rank))
    values = values.expand((*front, mask.count, *back)).reshape(x.shape)
    return where(mask.reshape(mask.shape + (1,) * len(back)), x + values if accumulate else values, x)


@lowers(aten.index_put.default, aten._unsafe_index_put, aten._index_put_impl.default)
def index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool, _unsafe: bool = False
) -> Value:
    if values.dtype != x.dtype:
        raise Unsupported("the values have another dtype")
    if not (masks := masks_among(indices)):
        return Selection.of(x, indices).write(x, values, accumulate)
    given = [axis for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1:
        return put_under_mask(call, x, given[0], masks[0], values, accumulate)

    # Beside other indices, the mask must have as many true elements as they or the values have.
    trial = Selection.of(x, without_masks(indices, 1))
    behind = x.rank - trial.first - len(trial.indices)
    count = trial.shape[-1] if trial.shape[-1] != 1 or values.rank <= behind else values.shape[-1 - behind]
    if count == 1 or trial.shape[-1] != 1:
        raise Unsupported("a mask broadcasts with another index")
    values = call.checked(values, count_true(masks[0]).eq(count), "the values and the mask differ in number")
    return Selection.of(x, without_masks(indices, count)).write(x, values, accumulate)


@lowers(aten._unsafe_masked_index_put_accumulate)
def masked_accumulate(call: Call, x: Value, mask: Value, indices: Sequence[Value | None], values: Value) -> Value:
    return x if x.count == 0 else index_put(call, x, clamped(x, indices), where(mask, values, 0), True)


@lowers(aten.put.default)
def put(_call: Call, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    written = x.flatten().scatter([0], source.reshape([index.count]), index.flatten(), accumulate=accumulate, wrap=True)
    return written.reshape(x.shape)
