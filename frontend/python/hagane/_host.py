"""The Python side of a compiled graph: it launches Programs, makes views, computes sizes and runs fallbacks."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx import Node
from torch.utils._sympy.printers import PythonPrinter

from hagane._nodes import SIZE_QUERIES, aten, example, is_arithmetic, is_number


def as_function(term: sympy.Expr, symbols: Sequence[sympy.Symbol]) -> Callable[..., int]:
    """In the Python that PyTorch's guards are written in."""
    source = f"lambda {', '.join(map(str, symbols))}: int({PythonPrinter().doprint(term)})"
    function = eval(source, {"math": math, "torch": torch, "__name__": __name__})
    function.__name__ = function.__qualname__ = "size"
    return function


class Host:
    """An FX graph under construction, which stands for nodes of a traced one."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self._nodes: dict[Node, Any] = {}
        self._sources: dict[sympy.Symbol, tuple[torch.SymInt, Node, tuple[Any, ...]]] = {}
        self._terms: dict[sympy.Expr, Any] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def __getitem__(self, node: Node) -> Any:
        """Numbers, constants and views of what the host already has are made when they are first asked for."""
        pending = [node]  # a chain of views may be longer than Python's stack
        while pending:
            if pending[-1] in self:
                pending.pop()
            elif missing := [source for source in self._operands(pending[-1]) if source not in self]:
                pending.append(missing[0])
            else:
                self._make(pending.pop())
        return self._nodes[node]

    def define(self, node: Node, result: Any) -> None:
        """Says that `result` holds the value of `node`, and with it the symbols in its sizes."""
        self._nodes[node] = result
        value = example(node)
        if isinstance(value, torch.SymInt) and not is_arithmetic(node):
            self._offer(value, result)
        elif isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
            for axis, (size, stride) in enumerate(zip(value.shape, value.stride(), strict=True)):
                self._offer(size, result, aten.sym_size.int, axis)
                self._offer(stride, result, aten.sym_stride.int, axis)
            self._offer(value.storage_offset(), result, aten.sym_storage_offset.default)

    def copy(self, node: Node) -> None:
        """Runs the node as it is, here and now."""
        self.define(node, self.graph.node_copy(node, self.__getitem__))
        for user in node.users:
            if user.target is operator.getitem and user not in self:
                self.copy(user)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Node:
        return self.graph.call_function(function, arguments)

    def knows(self, symbol: sympy.Symbol) -> bool:
        return symbol in self._sources

    def example(self, symbol: sympy.Symbol) -> torch.SymInt:
        return self._sources[symbol][0]

    def receive(self, symbol: sympy.Symbol, size: torch.SymInt) -> None:
        """Adds a placeholder for a symbol, even if a guard has since fixed its value."""
        self._sources[symbol] = size, self.graph.placeholder(str(symbol)), ()
        self.learn(size, self._sources[symbol][1])

    def learn(self, size: torch.SymInt, source: Node) -> None:
        """Says that `source` is the value of a symbol."""
        source.meta["val"] = size
        self._offer(size, source)

    def evaluate(self, term: sympy.Expr) -> Any:
        if term not in self._terms:
            if term.is_Symbol:
                size, source, query = self._sources[term]
                self._terms[term] = self.call(query[0], source, *query[1:]) if query else source
                self._terms[term].meta["val"] = size
            elif symbols := sorted(term.free_symbols, key=str):
                self._terms[term] = self.call(as_function(term, symbols), *map(self.evaluate, symbols))
            else:
                self._terms[term] = int(term)
        return self._terms[term]

    def finish(self, traced: fx.GraphModule, results: Sequence[Any]) -> fx.GraphModule:
        self.graph.output(tuple(results))
        return fx._lazy_graph_module._LazyGraphModule(traced, self.graph)

    def _is_taken_size(self, node: Node) -> bool:
        """An argument that this host was not given is a size that the forward graph took."""
        is_size = node.target in SIZE_QUERIES or (node.target is operator.getitem and is_number(node))
        return node.op == "placeholder" or (is_size and node.args[0] not in self)

    def _operands(self, node: Node) -> list[Node]:
        if self._is_taken_size(node):
            return []
        return node.all_input_nodes[:1] if node.target is aten.copy_.default else node.all_input_nodes

    def _make(self, node: Node) -> None:
        if self._is_taken_size(node):
            size = example(node)
            self._nodes[node] = size if isinstance(size, int) else self.evaluate(size.node.expr)
        elif node.target is aten.copy_.default:  # a Program has done it
            self._nodes[node] = self[node.args[0]]
        else:
            self.copy(node)

    def _offer(self, size: int | torch.SymInt, source: Node, *query: Any) -> None:
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
            self._sources.setdefault(size.node.expr, (size, source, query))


def as_boxed_function(module: fx.GraphModule) -> Callable[[list[Any]], Any]:
    """A function that takes its arguments in a list and empties it, so that each is freed after its last use."""
    graph = fx.Graph()
    box = graph.placeholder("arguments")
    arguments = {
        placeholder: graph.call_function(operator.getitem, (box, position))
        for position, placeholder in enumerate(module.graph.find_nodes(op="placeholder"))
    }
    graph.call_method("clear", (box,))
    graph.output(graph.graph_copy(module.graph, arguments))
    forward = fx.GraphModule(module, graph).forward

    def run(arguments: list[Any]) -> Any:
        return forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
