"""The ops on lists of tensors that optimizers use. Each is its ordinary op, once for every position in the lists."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hagane._lowerings import arithmetic, creation, elementary, reductions, selection
from hagane._nodes import aten, example
from hagane._registry import LOWERINGS, Call, lowers
from hagane._value import Operand, Value, pointwise

UNARY = (
    *(name for name in elementary.SAME_NAME if hasattr(aten, f"_foreach_{name}")),
    *("abs", "ceil", "floor", "trunc", "round", "frac", "reciprocal", "rsqrt", "sign", "max", "zero"),
)


def power(call: Call, base: Operand, exponent: Operand) -> Value:
    if isinstance(base, Value) and not isinstance(exponent, Value):
        return arithmetic.power(call, base, exponent)
    return pointwise("pow", call.cast(base), call.cast(exponent))


OTHERS: dict[str, Callable[..., Value]] = {
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "mul": arithmetic.mul,
    "div": arithmetic.div,
    "addcmul": arithmetic.addcmul,
    "addcdiv": arithmetic.addcdiv,
    "lerp": arithmetic.lerp,
    "pow": power,
    "clamp_min": selection.clamp_min,
    "maximum": selection.clamp_min,
    "clamp_max": selection.clamp_max,
    "minimum": selection.clamp_max,
    "copy": creation.copy,
    "norm": lambda call, x, order, _dtype: reductions.norm(call, x, order),
}


def for_each(lowering: Callable[..., Value], call: Call, *arguments: Any, **keywords: Any) -> list[Value]:
    def item(argument: Any, position: int) -> Any:
        if isinstance(argument, Value) and argument.rank == 1 and len(arguments) == 4:  # the factors of addcmul
            return argument.slice(0, position, 1).reshape(())
        return argument[position] if isinstance(argument, list) else argument

    return [
        lowering(Call(call.segment, call.node, position), *(item(x, position) for x in arguments), **keywords)
        for position in range(len(example(call.node)))
    ]


for _name, _lowering in ({name: LOWERINGS[getattr(aten, name).default] for name in UNARY} | OTHERS).items():
    lowers(getattr(aten, f"_foreach_{_name}"))(partial(for_each, _lowering))
