"""Running sums, products and extremes."""

from functools import partial

import torch

from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Unsupported, Value


def running(op: str, call: Call, x: Value, dim: int) -> Value:
    if call.dtype == torch.bool:
        raise Unsupported("bools cannot accumulate")
    return call.cast(x).emit(op, axis=x.axis(dim)) if x.rank else x


lowers(aten.cumsum.default)(partial(running, "cumsum"))
lowers(aten.cumprod.default)(partial(running, "cumprod"))
lowers(aten.logcumsumexp.default, aten._logcumsumexp)(partial(running, "logcumsumexp"))


def running_extreme(op: str, _call: Call, x: Value, dim: int) -> tuple[Value, Value]:
    x = x.at_least_1d()
    positions = x.emit(op, axis=x.axis(dim))
    return x.gather([x.axis(dim)], positions), positions


lowers(aten.cummax.default)(partial(running_extreme, "cumargmax"))
lowers(aten.cummin.default)(partial(running_extreme, "cumargmin"))
