"""What torch.export has assumed of a module's sizes, as the constraints of a saved program."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import sympy
from torch.export import ExportedProgram

from hagane import _core
from hagane._nodes import aten, example
from hagane._sizes import Sizes
from hagane._value import Size, Unsupported

Constraint = tuple[Size, str, Size]
Convert = Callable[[sympy.Expr], Size]


def relation(condition: Any, size: Convert) -> Constraint:
    if not condition.is_Relational:
        return violation(condition, size), "==", 0
    if condition.rel_op in ("==", "!="):
        return size(condition.lhs), condition.rel_op, size(condition.rhs)
    return size(condition.lts) + (len(condition.rel_op) == 1), "<=", size(condition.gts)


def violation(condition: Any, size: Convert) -> Size:
    """Zero where the condition holds, and positive elsewhere."""
    if isinstance(condition, sympy.And | sympy.Or):
        combine = _core.maximum if isinstance(condition, sympy.And) else _core.minimum
        return reduce(combine, (violation(part, size) for part in condition.args))
    if not condition.is_Relational:
        raise Unsupported(f"it assumes {condition}")
    left, sign, right = relation(condition, size)
    distance = _core.maximum(left - right, 0 if sign == "<=" else right - left)
    return _core.maximum(1 - distance, 0) if sign == "!=" else distance


def assumptions(program: ExportedProgram, shape_env: Any) -> Iterator[Any]:
    yield from (guard.expr for guard in shape_env.guards)
    for node in program.graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        yield from (value.node.expr for value in map(example, node.all_input_nodes) if not isinstance(value, bool))


def constraints_of(program: ExportedProgram, shape_env: Any, sizes: Sizes) -> list[Constraint]:
    if shape_env is None:
        return []
    size = partial(sizes.term, shape_env=shape_env)
    constraints: list[Constraint] = []
    for term, bounds in program.range_constraints.items():
        if not term.free_symbols <= sizes.symbols.keys():
            continue
        # PyTorch traces as if no size were 0 or 1, and then lets 1 pass unless a higher minimum was declared.
        constraints.append((1 if bounds.lower == 2 else int(bounds.lower), "<=", size(term)))
        if isinstance(bounds.upper, sympy.Integer):
            constraints.append((size(term), "<=", int(bounds.upper)))
    for assumed in assumptions(program, shape_env):
        # Only the ranges may prove it: the environment's own simplifier knows it from being told.
        condition = shape_env.replace(assumed)
        if condition is not sympy.true and shape_env.bound_sympy(condition).lower is not sympy.true:
            constraints.append(relation(condition, size))
    return constraints
