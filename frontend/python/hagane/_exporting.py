"""`hagane.export`: from a module, through torch.export, to the file of a saved program."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import sympy
import torch
from torch._ops import HigherOrderOperator
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

import hagane._lowerings  # noqa: F401  # fills the registry
from hagane import _core
from hagane._compilation import place_of
from hagane._conditions import constraints_of
from hagane._nodes import aten, example, op_name
from hagane._registry import LOWERINGS, decomposition_table
from hagane._standalone import Standalone
from hagane._translate import is_free
from hagane._value import Unsupported, Value

MUTATIONS = {"BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION"}


def refuse(problem: str) -> _core.Error:
    return _core.Error(f"hagane cannot export the module: {problem}")


def decompositions() -> dict[Any, Callable[..., Any]]:
    """What torch.compile would have taken apart before the backend saw it, and PyTorch's own for ops that we lack."""
    table = torch.export.default_decompositions().materialize()
    implicit = torch._C.DispatchKey.CompositeImplicitAutograd
    kept = {op: it for op, it in table.items() if op not in LOWERINGS or op.has_kernel_for_dispatch_key(implicit)}
    preserved = (aten.upsample_bilinear2d.vec, aten.upsample_nearest2d.vec)
    return kept | {op: op.py_kernels[implicit] for op in preserved} | decomposition_table()


def chosen_names(given: Sequence[str] | None, defaults: list[str], kind: str) -> list[str]:
    names = defaults if given is None else list(given)
    if isinstance(given, str) or len(names) != len(defaults) or len(set(names)) != len(names) or not all(names):
        raise ValueError(f"hagane: {kind}_names must be {len(defaults)} distinct names, not {given!r}")
    return names


def default_output_names(program: ExportedProgram, results: Sequence[Any]) -> list[str]:
    """The keys of a dictionary, or else `output` with a number."""
    numbered = pytree.tree_unflatten(range(len(results)), program.call_spec.out_spec)
    paths = [path for path, number in pytree.tree_leaves_with_path(numbered) if results[number] is not None]
    if paths and all(path and isinstance(path[0], pytree.MappingKey | pytree.GetAttrKey) for path in paths):
        return ["_".join(str(*astuple(key)) for key in path) for path in paths]
    return ["output"] if len(paths) == 1 else [f"output{number}" for number in range(len(paths))]


def declared_names(shape_env: Any) -> dict[sympy.Expr, str]:
    """The name of the `Dim` behind each symbol. A derived one is called `2*name + 1`."""
    names = shape_env.source_name_to_debug_name if shape_env else {}
    return {
        symbol: name[0]
        for source, text in names.items()
        if source in shape_env.source_to_var and (name := re.search(r"[^\W\d]\w*", text))
        for symbol in shape_env.replace(shape_env.source_to_var[source]).free_symbols
    }


class Exporter:
    def __init__(self, traced: ExportedProgram, input_names: Sequence[str] | None) -> None:
        self._program = traced.run_decompositions(decompositions())
        self._nodes = self._program.graph.nodes
        self._graph = Standalone()
        self._shape_env = None
        self._symbol_names: dict[sympy.Expr, str] = {}
        self._targets: dict[str, Node] = {}  # by what a mutation calls them
        self._add_inputs(input_names)

    def lower(self) -> None:
        """Goes on past an op that it lacks, so that one error can list them all."""
        problems: dict[str, str] = {}
        failed: set[Node] = set()
        for node in self._nodes:
            if is_free(node, self._graph) or node.target is aten._assert_scalar.default:
                continue
            try:
                self._graph.lower(node)
            except _core.Error as reason:
                if node.target not in LOWERINGS or failed.isdisjoint(node.all_input_nodes):
                    name = node.target.__name__ if isinstance(node.target, HigherOrderOperator) else op_name(node)
                    problems.setdefault(f"{name}: {reason}", place_of(node))
                failed |= {node, *node.users}
        if problems:
            raise refuse("; ".join(f"{text} ({place})" if place else text for text, place in problems.items()))

    def save(self, path: bytes, output_names: Sequence[str] | None) -> None:
        results = []
        for spec, result in zip(
            self._program.graph_signature.output_specs, self._program.graph.output_node().args[0], strict=True
        ):
            if spec.kind.name in MUTATIONS:
                self._graph.update(self._targets[spec.target], self._graph.value(result))
            elif spec.kind != OutputKind.USER_OUTPUT:
                raise refuse(f"it has an effect of the kind {spec.kind.name}")
            else:
                results.append(result)
        for result in results:
            if result is not None:
                self._graph.builder.graph.add_output(self._output(result).handle)
        names = chosen_names(output_names, default_output_names(self._program, results), "output")
        self._graph.add_updates()

        constraints = constraints_of(self._program, self._shape_env, self._graph.sizes)
        constraints += [(it.left, "==" if it.is_exact else "<=", it.right) for it in self._graph.builder.requirements]
        symbols = self._graph.sizes.symbols
        if unknown := [term for term in symbols if term not in self._symbol_names]:
            raise refuse(f"the size {unknown[0]} is not integer arithmetic on the sizes of the inputs")
        declared = declared_names(self._shape_env)
        symbol_names = [declared.get(term, self._symbol_names[term]) for term in symbols]
        addresses = [weight.data_ptr() for weight in self._graph.weights]
        _core.save_program(path, self._graph.builder.graph, symbol_names, names, addresses, constraints)

    def _output(self, result: Any) -> Value:
        value = self._graph.value(result) if isinstance(result, Node) else result
        if not isinstance(value, Value):
            raise refuse(f"it returns {example(result) if isinstance(result, Node) else result!r}, which is no tensor")
        return value

    def _add_inputs(self, input_names: Sequence[str] | None) -> None:
        stored = {**self._program.state_dict, **self._program.constants}
        arguments = []
        for spec, node in zip(
            self._program.graph_signature.input_specs, self._program.graph.find_nodes(op="placeholder"), strict=True
        ):
            self._targets[spec.target or node.name] = node
            if spec.kind == InputKind.USER_INPUT and isinstance(example(node), torch.SymInt):
                raise refuse(f"the argument {node.name} is a dynamic integer: pass a tensor of that size instead")
            if not isinstance(example(node), torch.Tensor):
                continue
            if spec.kind == InputKind.USER_INPUT:
                arguments.append(node)
            else:
                self._graph.offer_weight(node, spec.target, stored[spec.target])

        for node, name in zip(arguments, chosen_names(input_names, [x.name for x in arguments], "input"), strict=True):
            self._graph.add_argument(node, name)
            for axis, size in enumerate(example(node).shape):
                if isinstance(size, torch.SymInt):
                    self._shape_env = size.node.shape_env
                    for symbol in size.node.expr.free_symbols:
                        self._symbol_names.setdefault(symbol, f"{name}_{axis}")


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Writes a saved program, which `hg::load_program` and the `hagane` command read.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`. The program's inputs and outputs are the
    tensors among the module's, in order. An op that Hagane lacks is an Error, since nothing can fall back to PyTorch.
    """
    if b"\0" in (file := os.fsencode(path)):
        raise ValueError("hagane: the path has a null byte")
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().contiguous().clone(), (args, kwargs))
    with torch.no_grad():
        traced = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        try:
            exporter = Exporter(traced, input_names)
            exporter.lower()
            exporter.save(file, output_names)
        except Unsupported as reason:
            raise refuse(str(reason)) from None
