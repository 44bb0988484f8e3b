"""The call of one Program from the host."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node

from hagane import _core, _tensors
from hagane._devices import CPU, GpuSettings
from hagane._failures import as_eager_raises, report_at_exit
from hagane._freezing import FrozenProgram
from hagane._host import Host
from hagane._layout import Layout
from hagane._requirements import Requirement, check
from hagane._value import DTYPES

Run = Callable[[list[Tensor], Sequence[int]], list[Tensor]]  # takes inputs and symbols

UNTUNED = _core.Tuning(False, 0.0, "", False)


def output_layouts(graph: _core.Graph, positions: Iterable[int]) -> list[Layout]:
    """For outputs that only another of our Programs reads."""
    return [Layout.row_major(DTYPES[dtype], shape) for _, dtype, shape in map(graph.output, positions)]


def is_static(layout: Layout) -> bool:
    return all(isinstance(size, int) for size in layout.shape + layout.strides)


@dataclass(frozen=True)
class Compiler:
    log: _core.PassLog
    tuning: _core.Tuning
    gpus: GpuSettings

    def compile(
        self, graph: _core.Graph, device: torch.device, inputs: Sequence[Layout], outputs: Sequence[Layout]
    ) -> _core.Launcher:
        if device != CPU:
            report_at_exit(device)
        taken, given = ([(x.dtype, x.shape, x.strides) for x in side] for side in (inputs, outputs))
        return _core.Launcher(graph, taken, given, _tensors, self.log, self.tuning, self.gpus.gpu(device))


class Launch:
    """The target of a node of the host's graph. It is compiled apart, since a backward graph may never run."""

    __name__ = "launch"

    def __init__(
        self,
        graph: _core.Graph,
        device: torch.device,
        inputs: Sequence[Layout],
        outputs: Sequence[Layout],
        requirements: Iterable[Requirement] = (),
    ) -> None:
        self._graph = graph
        self.device = device
        self._inputs = inputs
        self._outputs = outputs
        self._requirements = list(dict.fromkeys(requirements))
        self._checked: list[int] | None = None  # the last symbols that met them
        self._run: Run | None = None

    def append_to(self, host: Host, inputs: Sequence[Node], symbols: Sequence[sympy.Expr]) -> list[Node]:
        """Gives the nodes of the outputs."""
        # A list that is a node of its own holds the last reference to the inputs that nothing else needs.
        box = host.call(list, tuple(inputs))
        outputs = host.call(self, box, [host.evaluate(symbol) for symbol in symbols])
        return [host.call(operator.getitem, outputs, position) for position in range(len(self._outputs))]

    @staticmethod
    def inputs_of(node: Node) -> Sequence[Node]:
        """What `append_to` was given."""
        return node.args[0].args[0]

    def compile(self, compiler: Compiler, frozen: Sequence[int]) -> list[_core.Launcher]:
        """`frozen` lists the inputs that are taken to keep their values."""
        frozen = [i for i in frozen if is_static(self._inputs[i])]
        split = _core.freeze(self._graph, frozen, self.device != CPU, compiler.log) if frozen else None
        if split is None or split.folded_values == 0:
            program = compiler.compile(self._graph, self.device, self._inputs, self._outputs)
            self._run = program.run
            return [program]
        folded = output_layouts(split.once, range(split.folded_values))
        once = replace(compiler, tuning=UNTUNED).compile(
            split.once, self.device, [self._inputs[i] for i in frozen], folded
        )
        kept = [self._inputs[i] for i in split.kept_inputs]
        each_call = compiler.compile(split.each_call, self.device, kept + folded, self._outputs)
        self._run = FrozenProgram(once, frozen, each_call, split.kept_inputs).run
        return [once, each_call]

    @torch.compiler.disable
    def _compile_late(self) -> Run:
        """Compiled autograd runs a backward graph without having passed it to its compiler."""
        compiler = Compiler(_core.open_dump("", "backward"), UNTUNED, GpuSettings.of_pytorch())
        self._run = compiler.compile(self._graph, self.device, self._inputs, self._outputs).run
        return self._run

    def __call__(self, inputs: list[Tensor], symbols: list[int]) -> list[Any]:
        if self._requirements and symbols != self._checked:
            check(self._requirements, symbols)
            self._checked = symbols
        try:
            return (self._run or self._compile_late())(inputs, symbols)
        except _core.IndexFailure as failure:
            raise as_eager_raises(failure) from None
