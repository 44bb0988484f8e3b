"""Keeps what a Program computes from frozen weights alone."""

import weakref
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from hagane import _core


@dataclass
class Folded:
    stamp: _core.Stamp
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
        self._latest: Callable[[], Folded | None] = lambda: None
        watched_programs().add(self)

    def run(self, inputs: list[Tensor], symbols: Sequence[int], /) -> list[Tensor]:
        folded = self._latest()
        if folded is None or not folded.stamp.matches(inputs):
            folded = self._folded_for(inputs)
            self._latest = weakref.ref(folded)
        arguments = [inputs[i] for i in self._kept] + folded.values
        inputs.clear()
        return self._each_call.run(arguments, symbols, len(folded.values))

    def forget(self, identities: Set[int]) -> None:
        """Drops what was computed from any of these weights."""
        for key in list(self._by_identity):
            if not identities.isdisjoint(key):
                self._by_identity.pop(key, None)

    def _folded_for(self, inputs: list[Tensor]) -> Folded:
        weights = [inputs[i] for i in self._frozen]
        table, key = self._by_identity, tuple(map(id, weights))
        folded = table.get(key)
        if folded is None or not folded.stamp.matches(inputs):
            # An entry goes with the first of its weights, before another tensor can get that one's id.
            watchers = [weakref.ref(weight, lambda _: table.pop(key, None)) for weight in weights]
            folded = table[key] = Folded(_core.Stamp(inputs, self._frozen), self._once.run(weights, ()), watchers)
        return folded


@cache
def watched_programs() -> weakref.WeakSet[FrozenProgram]:
    """A fused optimizer writes to its parameters behind autograd's back, so each of its steps is told to these."""
    programs: weakref.WeakSet[FrozenProgram] = weakref.WeakSet()

    def after_step(optimizer: Optimizer, *_arguments: object) -> None:
        if torch.compiler.is_compiling():
            return
        if written := {id(x) for group in optimizer.param_groups if group.get("fused") for x in group["params"]}:
            for program in list(programs):
                program.forget(written)

    register_optimizer_step_post_hook(after_step)
    return programs
