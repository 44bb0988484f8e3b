"""Padding by a constant, by reflection and by replication. A negative width crops."""

from collections.abc import Iterator
from functools import partial

from hagane._core import maximum
from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Operand, Shape, Size, Value, replaced, row_major_strides


def sides(rank: int, widths: Shape) -> Iterator[tuple[int, Size, Size]]:
    """Each padded axis, from the last, with the widths before and after it."""
    for pair, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        yield rank - 1 - pair, before, after


def crop(x: Value, axis: int, before: Size, after: Size) -> Value:
    """Takes off what the negative widths say."""
    start, end = maximum(-before, 0), maximum(-after, 0)
    return x if start == 0 and end == 0 else x.slice(axis, start, x.shape[axis] - start - end)


@lowers(aten.constant_pad_nd)
def constant_pad(call: Call, x: Value, widths: Shape, fill: Operand) -> Value:
    fill = call.stored(fill)
    changed = [side for side in sides(x.rank, widths) if side[1:] != (0, 0)]
    grown = [(axis, maximum(before, 0), maximum(after, 0)) for axis, before, after in changed]
    grown = [side for side in grown if side[1:] != (0, 0)]
    if len(grown) == 1:
        x = x.pad(*grown[0], fill)
    elif grown:  # joining along each axis in turn would copy the elements several times
        shape = list(x.shape)
        for axis, before, after in grown:
            shape[axis] = before + shape[axis] + after
        strides = row_major_strides(shape)
        x = fill.expand(shape).overwrite(x, strides, sum((before * strides[axis] for axis, before, _ in grown), 0))
    for side in changed:
        x = crop(x, *side)
    return x


def margins(reflects: bool, x: Value, axis: int, before: Size, after: Size) -> Iterator[Value]:
    for edge, start, width in ((0, before, before), (x.shape[axis] - 1, x.shape[axis] - 2, after)):
        if reflects and width != 0:
            yield x.slice(axis, start, width, -1)
        else:
            yield x.slice(axis, edge, 1).expand(replaced(x.shape, axis, width))


def edge_pad(reflects: bool, call: Call, x: Value, widths: Shape) -> Value:
    for axis, before, after in sides(x.rank, widths):
        first, last = margins(reflects, x, axis, maximum(before, 0), maximum(after, 0))
        x = crop(call.builder.concat([first, x, last], axis), axis, before, after)
    return x


def add_into(total: Value, terms: Value, axis: int, start: Size) -> Value:
    strides = row_major_strides(total.shape)
    return total.overwrite(total.slice(axis, start, terms.shape[axis]) + terms, strides, start * strides[axis])


def edge_pad_backward(reflects: bool, _call: Call, gradient: Value, x: Value, widths: Shape) -> Value:
    """Folds each margin back onto the elements that it copied."""
    gradient = gradient.widen()
    for axis, before, after in sides(x.rank, widths):
        whole = gradient.pad(axis, maximum(-before, 0), maximum(-after, 0))
        size, before, after = x.shape[axis], maximum(before, 0), maximum(after, 0)
        gradient = whole.slice(axis, before, size)
        for start, width, edge, mirrored in ((0, before, 0, 1), (before + size, after, size - 1, size - 1 - after)):
            if width != 0 and reflects:
                gradient = add_into(gradient, whole.slice(axis, start + width - 1, width, -1), axis, mirrored)
            elif width != 0:
                gradient = add_into(gradient, whole.slice(axis, start, width).reduce("sum", axis), axis, edge)
    return gradient


for _kind in ("reflection", "replication"):
    for _name in (f"{_kind}_pad{rank}d" for rank in (1, 2, 3)):
        lowers(getattr(aten, _name))(partial(edge_pad, _kind == "reflection"))
        lowers(getattr(aten, f"{_name}_backward"))(partial(edge_pad_backward, _kind == "reflection"))
