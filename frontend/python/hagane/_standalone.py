"""A whole ATen graph as one Graph, with no Python around it to make views, hold weights or compute numbers."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch
from torch.fx import Node

from hagane import _tensors
from hagane._devices import CPU
from hagane._host import Host
from hagane._nodes import example
from hagane._segment import Segment
from hagane._sizes import Sizes
from hagane._value import Shape, Unsupported, Value, dtype_name, pointwise

# By the names of their classes in sympy and torch.utils._sympy.
FLOAT_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "Pow": "pow",
    "FloatPow": "pow",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_exp": "exp",
    "OpaqueUnaryFn_log": "log",
    "ToFloat": "detach",
}


class Standalone(Segment):
    """Its inputs are dense and row-major: first the arguments, and then each weight once something reads it."""

    def __init__(self) -> None:
        super().__init__(CPU, set(), Host())
        self.weights: list[torch.Tensor] = []
        self._known: set[sympy.Symbol] = set()
        self.sizes = Sizes(self.builder.graph, self._known.__contains__)
        self._offered: dict[Node, tuple[str, torch.Tensor]] = {}
        self._by_memory: dict[tuple[Any, ...], Value] = {}
        self._positions: dict[int, int] = {}  # of the inputs, by their handles

    def add_argument(self, node: Node, name: str) -> None:
        traced = example(node)
        for size in traced.shape:
            if isinstance(size, torch.SymInt):
                self._known |= size.node.expr.free_symbols
        self._values[node] = self._add_input(name, traced.dtype, self.layout(node).shape)

    def offer_weight(self, node: Node, name: str, tensor: torch.Tensor) -> None:
        self._offered[node] = name, tensor

    def update(self, target: Node, value: Value) -> None:
        old = self.value(target)
        self.updates[self._positions[old.handle]] = value.to(old.dtype).expand(old.shape)

    def random_stream(self) -> tuple[Value, Value]:
        """The key is state, which each call moves on."""
        if self._seed is None:
            self._seed = self._add_weight("random_seed", _tensors.draw_seed(CPU))
            self.updates[self._positions[self._seed.handle]] = pointwise("add", self._seed, 1)
        return super().random_stream()

    def _add_input(self, name: str, dtype: torch.dtype, shape: Shape) -> Value:
        value = Value(self.builder, *self.builder.graph.add_input(name, dtype_name(dtype), shape))
        self._positions[value.handle] = len(self._positions)
        return value

    def _add_weight(self, name: str, tensor: torch.Tensor) -> Value:
        if tensor.is_meta or tensor.layout != torch.strided or type(tensor.data) is not torch.Tensor:
            raise Unsupported(f"the weight {name} is not a plain tensor with values")
        key = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if key not in self._by_memory:  # tied weights are saved once
            self._by_memory[key] = self._add_input(name, tensor.dtype, tuple(tensor.shape))
            self.weights.append(tensor.detach().cpu().resolve_neg().contiguous())
        return self._by_memory[key]

    def _bring_in(self, node: Node) -> Any:
        if node in self._offered:
            return self._add_weight(*self._offered[node])
        traced = example(node)
        if isinstance(traced, torch.SymFloat):
            return self._real(traced.node.expr, lambda term: self.sizes.term(term, traced.node.shape_env))
        if node.op == "get_attr" and isinstance(traced, torch.Tensor):
            return self._add_weight(node.name, operator.attrgetter(str(node.target))(node.graph.owning_module))
        if isinstance(traced, torch.Tensor | torch.SymBool):
            raise Unsupported(f"it reads {node.name}, which cannot be computed")
        return super()._bring_in(node)

    def _real(self, term: sympy.Expr, size: Callable[[sympy.Expr], Any]) -> Value:
        """A Python float that is computed from sizes."""
        if term.is_number or term.is_integer:
            return self.builder.full((), float(term) if term.is_number else size(term), torch.float64)
        if (op := FLOAT_FUNCTIONS.get(type(term).__name__)) is None:
            raise Unsupported(f"it computes {term} in Python")
        operands = [self._real(argument, size) for argument in term.args]
        return reduce(lambda a, b: pointwise(op, a, b), operands) if len(operands) > 1 else pointwise(op, *operands)
