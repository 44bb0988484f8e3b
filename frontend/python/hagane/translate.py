"""Turns an ATen graph into a host graph that launches Programs, with whatever we lack run by PyTorch between them."""

import operator
from collections.abc import Callable

import torch
from torch import fx
from torch.fx import Node

from hagane import _core
from hagane.host import Host
from hagane.launch import Launch
from hagane.layout import Layout
from hagane.nodes import READS, STATEMENTS, aten, example, is_arithmetic, is_view
from hagane.registry import COUNTS
from hagane.segment import Segment
from hagane.value import Value


def is_free(node: Node, segment: Segment) -> bool:
    """Whether the node needs no code now: the host makes it if something asks for it."""
    if node.target is operator.getitem and node.args[0] not in segment:
        return True
    return node.op != "call_function" or node.target in STATEMENTS or is_arithmetic(node)


def unknown_size(node: Node, host: Host) -> torch.SymInt | None:
    """A size of the node's results that depends on data, and that the host does not have yet."""
    results = example(node)
    sizes = (size for result in (results if isinstance(results, tuple | list) else [results]) for size in result.shape)
    symbols = (size for size in sizes if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol)
    return next((size for size in symbols if not host.knows(size.node.expr)), None)


def runs_on_host(node: Node, segment: Segment, host: Host) -> bool:
    """Whether the node computes nothing, and is better or only done in Python."""
    if node.target in READS or getattr(node.target, "namespace", None) == "profiler":
        return True
    if node.target is aten.slice.Tensor and unknown_size(node, host) is not None:  # its bounds come from data
        return True
    if node.target is not aten.as_strided.default:
        return False
    # It may reach all of an input's storage, and no guard says where in that the input lies.
    base = segment.base(node.args[0])
    return base.op == "placeholder" and base in host and all(x.target is not aten.copy_.default for x in base.users)


def waits_for(node: Node, segment: Segment) -> bool:
    """Whether the host can run the node only after the segment's Program."""
    sources = map(segment.base, node.all_input_nodes) if is_view(node) else node.all_input_nodes
    return any(source in segment for source in sources)


def launch(segment: Segment, host: Host, count: Value | None = None) -> Node | None:
    """Ends the segment. Gives the node of the host's that holds `count`."""
    exits = segment.choose_exits(segment.needed_later(), host)
    if not exits and not segment.updates and count is None:
        return None
    segment.add_exits(exits)
    if count is not None:
        segment.add_exit(count, Layout(torch.int64, (), ()))
    segment.add_updates()
    program = Launch(segment.builder.graph, [entry.layout for entry in segment.entries], segment.exits)
    results = program.append_to(host, [entry.source for entry in segment.entries], list(segment.sizes.symbols))
    for node, result in zip(exits, results, strict=False):
        host.define(node, result)
    return None if count is None else results[-1]


def translate(module: fx.GraphModule, fall_back: Callable[[Node, str], None]) -> fx.GraphModule:
    host = Host()
    for node in module.graph.find_nodes(op="placeholder"):
        host.copy(node)

    segment = Segment(host)
    for node in module.graph.nodes:
        if is_free(node, segment):
            continue
        if runs_on_host(node, segment, host):
            if not waits_for(node, segment):
                host.copy(node)
                continue
        else:
            try:
                if node.target in COUNTS and (size := unknown_size(node, host)) is not None:
                    host.learn(size, host.call(int, launch(segment, host, segment.count(node))))
                    segment = Segment(host)
                segment.lower(node)
                continue
            except _core.Error as reason:
                fall_back(node, str(reason))
        launch(segment, host)
        host.copy(node)
        segment = Segment(host)
    launch(segment, host)
    return host.finish(module, fx.map_arg(module.graph.output_node().args[0], host.__getitem__))
