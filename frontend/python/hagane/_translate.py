"""Turns an ATen graph into a host graph that launches Programs, with whatever we lack run by PyTorch between them."""

import operator
from collections.abc import Callable
from functools import partial

import torch
from torch import fx
from torch.fx import Node

from hagane import _core, _tensors
from hagane._devices import computing_device, device_of, is_cpu_scalar
from hagane._failures import read_count
from hagane._host import Host
from hagane._launch import Launch
from hagane._layout import Layout
from hagane._nodes import READS, STATEMENTS, aten, example, is_arithmetic, is_view, prims
from hagane._registry import COUNTS
from hagane._scalars import portable_scalars
from hagane._segment import Segment
from hagane._value import Value


def is_free(node: Node, segment: Segment) -> bool:
    """Whether the node needs no code now: the host makes it if something asks for it."""
    if node.target is operator.getitem and node.args[0] not in segment:
        return True
    return node.op != "call_function" or node.target in STATEMENTS or is_arithmetic(node) or node in segment.portable


def unknown_size(node: Node, host: Host) -> torch.SymInt | None:
    """A size of the node's results that depends on data, and that the host does not have yet."""
    results = example(node)
    sizes = (size for result in (results if isinstance(results, tuple | list) else [results]) for size in result.shape)
    symbols = (size for size in sizes if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol)
    return next((size for size in symbols if not host.knows(size.node.expr)), None)


def is_transfer(node: Node) -> bool:
    """Whether it only copies to another device, or makes memory for such a copy."""
    if node.target is aten._pin_memory.default or node.kwargs.get("pin_memory"):
        return True
    is_copy = node.target is aten._to_copy.default and not is_cpu_scalar(node.args[0])
    return node.target is prims.device_put.default or (is_copy and device_of(node) != device_of(node.args[0]))


def runs_on_host(node: Node, segment: Segment, host: Host) -> bool:
    """Whether the node computes nothing, and is better or only done in Python."""
    if node.target in READS or getattr(node.target, "namespace", None) == "profiler" or is_transfer(node):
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
    needed = segment.needed_later()
    for node in filter(segment.is_left_out, needed):
        host.define(node, host.call(_tensors.blank, example(node).dtype, device_of(node)))
    exits = segment.choose_exits([node for node in needed if not segment.is_left_out(node)], host)
    if not exits and not segment.updates and count is None:
        return None
    segment.add_exits(exits)
    if count is not None:
        segment.add_exit(count, Layout(torch.int64, (), ()))
    segment.add_updates()
    inputs = [entry.layout for entry in segment.entries]
    program = Launch(segment.builder.graph, segment.device, inputs, segment.exits, segment.builder.requirements)
    results = program.append_to(host, [entry.source for entry in segment.entries], list(segment.sizes.symbols))
    for node, result in zip(exits, results, strict=False):
        host.define(node, result)
    return None if count is None else results[-1]


class Segments:
    """The one that is open on each device. So work on the CPU's scalars does not split a GPU's Program."""

    def __init__(self, graph: fx.Graph, host: Host) -> None:
        self._portable = portable_scalars(graph)
        self._host = host
        self._open: dict[torch.device, Segment] = {}

    def on(self, device: torch.device) -> Segment:
        if device not in self._open:
            self._open[device] = Segment(device, self._portable, self._host)
        return self._open[device]

    def end(self, device: torch.device, count: Value | None = None) -> Node | None:
        return launch(self._open.pop(device), self._host, count)

    def end_those(self, is_due: Callable[[Segment], bool] = lambda _: True) -> None:
        for segment in list(filter(is_due, self._open.values())):
            self.end(segment.device)


def lower(node: Node, device: torch.device, segments: Segments, host: Host) -> None:
    segments.end_those(lambda other: other.device != device and waits_for(node, other))
    if node.target in COUNTS and (size := unknown_size(node, host)) is not None:
        host.learn(size, host.call(read_count, segments.end(device, segments.on(device).count(node))))
        segments.on(device).counted.add(node)
    segments.on(device).lower(node)


def translate(module: fx.GraphModule, fall_back: Callable[[Node, str], None]) -> fx.GraphModule:
    host = Host()
    for node in module.graph.find_nodes(op="placeholder"):
        host.copy(node)

    segments = Segments(module.graph, host)
    for node in module.graph.nodes:
        device = computing_device(node)
        if is_free(node, segments.on(device)):
            continue
        if runs_on_host(node, segments.on(device), host):
            segments.end_those(partial(waits_for, node))
        else:
            try:
                lower(node, device, segments, host)
                continue
            except _core.Error as reason:
                fall_back(node, str(reason))
            segments.end_those()
        host.copy(node)
    segments.end_those()
    return host.finish(module, fx.map_arg(module.graph.output_node().args[0], host.__getitem__))
