"""Keeps what a Program computes from frozen weights alone."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

from torch import Tensor

from hagane import _core

version_of = attrgetter("_version")


class Stamp:
    """Tells when weights are given other memory or are written to, unless that happens behind autograd's back.

    It is asked at every call about hundreds of weights, so its loops stay out of Python.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        self._addresses = list(map(Tensor.data_ptr, weights))
        self._has_version = [not weight.is_inference() for weight in weights]
        self._versions = self._versions_of(weights)

    def matches(self, weights: list[Tensor]) -> bool:
        return list(map(Tensor.data_ptr, weights)) == self._addresses and self._versions_of(weights) == self._versions

    def _versions_of(self, weights: list[Tensor]) -> list[int]:
        return list(map(version_of, compress(weights, self._has_version)))


@dataclass
class Folded:
    stamp: Stamp
    values: list[Tensor]
    watchers: list[weakref.ref[Tensor]]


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
        values = self._values_for([inputs[i] for i in self._frozen])
        arguments = [inputs[i] for i in self._kept] + values
        inputs.clear()
        return self._each_call.run(arguments, symbols, len(values))

    def _values_for(self, weights: list[Tensor]) -> list[Tensor]:
        table, key = self._by_identity, tuple(map(id, weights))
        folded = table.get(key)
        if folded is None or not folded.stamp.matches(weights):
            # An entry goes with the first of its weights, before another tensor can get that one's id.
            watchers = [weakref.ref(weight, lambda _: table.pop(key, None)) for weight in weights]
            folded = table[key] = Folded(Stamp(weights), self._once.run(weights, ()), watchers)
        return folded.values
