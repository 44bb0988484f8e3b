"""PyTorch's symbolic integers as the compiler's sizes."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

from hagane import _core
from hagane._value import Shape, Size, Unsupported, product

UNKNOWN_SIZE_HINT = 64


class Sizes:
    """Gives a Graph a symbol for each term that is not a polynomial of others. The host evaluates those terms."""

    def __init__(self, graph: _core.Graph, is_known: Callable[[sympy.Symbol], bool]) -> None:
        self.symbols: dict[sympy.Expr, _core.Expr] = {}
        self._graph = graph
        self._is_known = is_known
        self._converted: dict[sympy.Expr, Size] = {}
        self._shape_env: Any = None

    def size(self, size: int | torch.SymInt) -> Size:
        if isinstance(size, int):
            return size
        self._shape_env = size.node.shape_env
        return self._convert(size.node.expr)

    def term(self, term: sympy.Expr, shape_env: Any) -> Size:
        self._shape_env = shape_env
        return self._convert(term)

    def shape(self, sizes: Iterable[int | torch.SymInt]) -> Shape:
        return tuple(map(self.size, sizes))

    def strides(self, tensor: torch.Tensor) -> Shape:
        """PyTorch's strides count an empty axis as 1. An empty tensor's do not matter, so ours need not."""
        return tuple(x if isinstance(x, int) else self._stride(x, tensor.shape) for x in tensor.stride())

    def _stride(self, stride: torch.SymInt, shape: torch.Size) -> Size:
        self._shape_env = stride.node.shape_env
        sizes = {size.node.expr for size in shape if isinstance(size, torch.SymInt)}

        def is_size_or_one(term: sympy.Expr) -> bool:
            is_max = isinstance(term, functions.Max | sympy.Max) and len(term.args) == 2 and term.args[0] == 1
            return is_max and (term.args[1] in sizes or self._lowest(term.args[1]) >= 0)

        return self._convert(stride.node.expr.replace(is_size_or_one, lambda term: term.args[1]))

    def _lowest(self, term: sympy.Expr) -> Any:
        return self._shape_env.bound_sympy(term).lower

    def _convert(self, term: sympy.Expr) -> Size:
        if term not in self._converted:
            self._converted[term] = self._convert_anew(term)
        return self._converted[term]

    def _convert_anew(self, term: sympy.Expr) -> Size:
        if term.is_Integer:
            return int(term)
        if not all(argument.is_integer for argument in term.args):
            return self._leaf(term)
        operands = map(self._convert, term.args)
        if isinstance(term, sympy.Add):
            return sum(operands, 0)
        if isinstance(term, sympy.Mul):
            return product(operands)
        if isinstance(term, sympy.Pow | functions.PowByNatural) and term.args[1].is_Integer and term.args[1] > 0:
            return product([next(operands)] * int(term.args[1]))
        if isinstance(term, functions.Max | sympy.Max):
            return reduce(_core.maximum, operands)
        if isinstance(term, functions.Min | sympy.Min):
            return reduce(_core.minimum, operands)
        if isinstance(term, functions.FloorDiv) and self._lowest(term.args[1]) >= 0:
            return next(operands) // next(operands)
        if isinstance(term, functions.Mod | functions.PythonMod) and self._lowest(term.args[1]) >= 0:
            return next(operands) % next(operands)
        return self._leaf(term)

    def _leaf(self, term: sympy.Expr) -> Size:
        if not all(map(self._is_known, term.free_symbols)):
            raise Unsupported("its size depends on data")
        if self._lowest(term) >= 0:
            return self._symbol(term)
        # The compiler's symbols are never negative.
        if self._lowest(-term) >= 0:
            return -self._symbol(-term)
        return self._symbol(functions.Max(term, 0)) - self._symbol(functions.Max(-term, 0))

    def _symbol(self, term: sympy.Expr) -> _core.Expr:
        if term not in self.symbols:
            known = self._shape_env
            examples = known.backed_var_to_val if hasattr(known, "backed_var_to_val") else known.var_to_val
            hint = term.xreplace(examples)
            self.symbols[term] = self._graph.add_symbol(int(hint) if hint.is_number else UNKNOWN_SIZE_HINT)
        return self.symbols[term]
