"""The call of one Program from the host."""

import operator
import re
from collections.abc import Sequence
from typing import Any

import sympy
from torch import Tensor
from torch.fx import Node

from hagane import _core, tensors
from hagane.host import Host
from hagane.layout import Layout

# For an index out of range, eager raises a RuntimeError in these ops and an IndexError in the others.
RAISE_RUNTIME_ERROR = ("gather", "scatter", "take_along_dim", "one_hot", "_embedding_bag", "max_unpool")
# In these it depends on which of its kernels runs.
RAISE_EITHER = ("index_select", "index_add", "index_reduce")
# `Call.checked` fails as a gather, with its complaint after the name of the op.
COMPLAINT = re.compile(r"(\S+: .+): index 1 is out of range for size 1(.*)")


class IndexOutOfRange(_core.Error, IndexError):
    pass


def as_eager_raises(failure: _core.IndexFailure) -> Exception:
    message = str(failure)
    if checked := COMPLAINT.fullmatch(message):
        return RuntimeError("".join(checked.groups()))
    if message.startswith(RAISE_EITHER):
        return IndexOutOfRange(message)
    return RuntimeError(message) if message.startswith(RAISE_RUNTIME_ERROR) else IndexError(message)


class Launch:
    """The target of a node of the host's graph. It is compiled apart, since a backward graph may never run."""

    __name__ = "launch"

    def __init__(self, graph: _core.Graph, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> None:
        self._graph = graph
        self._inputs, self._outputs = ([(x.dtype, x.shape, x.strides) for x in side] for side in (inputs, outputs))

    def append_to(self, host: Host, inputs: Sequence[Node], symbols: Sequence[sympy.Expr]) -> list[Node]:
        """Gives the nodes of the outputs."""
        # A list that is a node of its own holds the last reference to the inputs that nothing else needs.
        box = host.call(list, tuple(inputs))
        outputs = host.call(self, box, [host.evaluate(symbol) for symbol in symbols])
        return [host.call(operator.getitem, outputs, position) for position in range(len(self._outputs))]

    def compile(self, log: _core.PassLog) -> _core.Launcher:
        launcher = _core.Launcher(self._graph, self._inputs, self._outputs, tensors, log)
        self._run = launcher.run
        return launcher

    def __call__(self, inputs: list[Tensor], symbols: list[int]) -> list[Any]:
        try:
            return self._run(inputs, symbols)
        except _core.IndexFailure as failure:
            raise as_eager_raises(failure) from None
