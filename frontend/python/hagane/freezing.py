"""Keeps what a Program computes from frozen weights alone."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from hagane import _core


@dataclass
class Folded:
    stamps: list[tuple[int, int]]
    values: list[Tensor]
    watchers: list[weakref.ref[Tensor]]


def stamp(weight: Tensor) -> tuple[int, int]:
    """It changes when the weight is given other memory or is written to, unless that happens behind autograd's back."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


class FrozenProgram:
    """Dynamo shares one compile between the instances of a module, so each set of weights has its own values."""

    def __init__(
        self, once: _core.Launcher, frozen: Sequence[int], each_call: _core.Launcher, kept: Sequence[int]
    ) -> None:
        self._once = once
        self._frozen = frozen
        self._each_call = each_call
        self._kept = kept
        self._by_identity: dict[tuple[int, ...], Folded] = {}

    def run(self, inputs: list[Tensor], symbols: Sequence[int], /) -> list[Tensor]:
        arguments = [inputs[i] for i in self._kept] + self._values_for([inputs[i] for i in self._frozen])
        inputs.clear()
        return self._each_call.run(arguments, symbols)

    def _values_for(self, weights: list[Tensor]) -> list[Tensor]:
        table, key, stamps = self._by_identity, tuple(map(id, weights)), list(map(stamp, weights))
        folded = table.get(key)
        if folded is None or folded.stamps != stamps:
            # An entry goes with the first of its weights, before another tensor can get that one's id.
            watchers = [weakref.ref(weight, lambda _: table.pop(key, None)) for weight in weights]
            folded = table[key] = Folded(stamps, self._once.run(weights, ()), watchers)
        return folded.values
