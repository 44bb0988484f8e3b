"""Convolution in one to three dimensions, grouped, dilated or transposed, and its gradients."""

from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from hagane._nodes import aten, example
from hagane._registry import Call, lowers
from hagane._value import Shape, Size, Value, replaced


def fixed(call: Call, name: str) -> Any:
    """An argument of whole numbers, or a tensor's shape, as constants. Where they were symbolic, that adds a guard."""
    position, formal = next(x for x in enumerate(call.node.target._schema.arguments) if x[1].name == name)
    given = (
        call.node.args[position] if position < len(call.node.args) else call.node.kwargs.get(name, formal.default_value)
    )

    def fix(item: Any) -> Any:
        item = example(item) if isinstance(item, Node) else item
        item = getattr(item, "shape", item)
        return [fix(part) for part in item] if isinstance(item, list | tuple) else int(item)

    return fix(given)


def per_axis(call: Call, name: str, rank: int) -> list[int]:
    """A setting that has one number for each spatial axis, or one for all."""
    numbers = fixed(call, name)
    numbers = numbers if isinstance(numbers, list) else [numbers]
    return numbers * rank if len(numbers) == 1 else numbers


class Convolutions:
    """A convolution and its two gradients, with the weight and the settings of one node."""

    def __init__(self, call: Call, weight: Value) -> None:
        self._weight = weight.expand(fixed(call, "weight"))
        self._groups: int = fixed(call, "groups")
        self._settings = {name: per_axis(call, name, weight.rank - 2) for name in ("dilation", "padding", "stride")}

    def forward(self, x: Value, positions: Shape, *bias: Value) -> Value:
        y = self._emit("convolution", self._as_input(x), self._weight, *bias)
        for axis, size in enumerate(positions, 2):  # a transpose's output padding may make room for more
            y = y if y.shape[axis] == size else y.slice(axis, 0, size)
        return y

    def transposed(self, y: Value, sizes: Shape, *bias: Value) -> Value:
        return self._emit("convolution_transpose", self._as_output(y), self._weight, *bias, shape=sizes)

    def weight_gradient(self, y: Value, x: Value) -> Value:
        y = self._as_output(y.expand(replaced(y.shape, 0, x.shape[0])))
        return self._emit("convolution_weight", y, self._as_input(x), window=self._weight.shape[2:])

    def _as_input(self, x: Value) -> Value:
        return x.expand(replaced(x.shape, 1, self._weight.shape[1] * self._groups))

    def _as_output(self, y: Value) -> Value:
        return y.expand(replaced(y.shape, 1, self._weight.shape[0]))

    def _emit(self, op: str, first: Value, *others: Value, **attributes: Any) -> Value:
        return first.emit(op, *others, groups=self._groups, **self._settings, **attributes)


@lowers(aten.convolution.default)
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    _stride: Shape,
    _padding: Shape,
    _dilation: Shape,
    transposed: bool,
    *_settings: Any,
) -> Value:
    of = Convolutions(call, weight)
    biases = [] if bias is None else [bias.expand(call.shape[1:2])]
    return (of.transposed if transposed else of.forward)(x, call.shape[2:], *biases)


@lowers(aten.convolution_backward.default)
def convolution_backward(
    call: Call,
    g: Value,
    x: Value,
    weight: Value,
    _bias_shape: Shape | None,
    _stride: Shape,
    _padding: Shape,
    _dilation: Shape,
    transposed: bool,
    _output_padding: Shape,
    _groups: Size,
    wanted: Sequence[bool],
) -> tuple[Value | None, ...]:
    of = Convolutions(call, weight)
    return (
        (of.forward if transposed else of.transposed)(g, x.shape[2:]) if wanted[0] else None,
        (of.weight_gradient(x, g) if transposed else of.weight_gradient(g, x)) if wanted[1] else None,
        g.reduce("sum", [0, *range(2, g.rank)]) if wanted[2] else None,
    )
