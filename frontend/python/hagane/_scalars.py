"""Arithmetic on the CPU's scalars, in a graph for a GPU. Python's floats come to a backend as that."""

import torch
from torch import fx
from torch.fx import Node

from hagane._devices import CPU, device_of, is_cpu_scalar
from hagane._nodes import aten, is_number
from hagane._registry import LOWERINGS


def portable_scalars(graph: fx.Graph) -> set[Node]:
    """The nodes that each Program which needs them computes for itself, so that they need none on the CPU."""
    if all(device_of(node) == CPU for node in graph.nodes):
        return set()
    sources: set[Node] = set()
    portable: set[Node] = set()
    for node in filter(is_cpu_scalar, graph.nodes):
        if node.op != "call_function":
            if not is_written(node):
                sources.add(node)
        elif is_repeatable(node) and all(x in sources or x in portable or is_number(x) for x in node.all_input_nodes):
            portable.add(node)
    return portable


def is_written(node: Node) -> bool:
    return any(user.target is aten.copy_.default and user.args[0] is node for user in node.users)


def is_repeatable(node: Node) -> bool:
    """A result of the graph is not, since it has to lie on the CPU."""
    is_pure = node.target in LOWERINGS and torch.Tag.nondeterministic_seeded not in node.target.tags
    return is_pure and all(user.op != "output" for user in node.users)
