"""Splits AOTAutograd's joint graph into a forward and a backward Program, by the compiler's own minimum cut."""

import operator
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.utils import saved_tensors_hooks_are_inlineable, top_saved_tensors_hooks
from torch._functorch.partitioners import must_recompute
from torch._guards import TracingContext
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from hagane import _core
from hagane._devices import CPU, computing_device, main_device
from hagane._host import Host
from hagane._launch import Launch, output_layouts
from hagane._nodes import SIZE_QUERIES, aten, example
from hagane._scalars import portable_scalars
from hagane._segment import Segment
from hagane._translate import is_free, runs_on_host, waits_for
from hagane._value import Unsupported


def is_tangent(node: Node) -> bool:
    return node.op == "placeholder" and "tangents" in str(node.target)


def is_in_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def require_plain_training(joint: fx.GraphModule) -> None:
    """Refuses what only PyTorch's partitioner can honour, or what PyTorch wants to edit the halves for."""
    if torch._dynamo.compiled_autograd.compiled_autograd_enabled or torch._dynamo.config.compiled_autograd:
        raise Unsupported("compiled autograd is on")
    if saved_tensors_hooks_are_inlineable(top_saved_tensors_hooks()):
        raise Unsupported("saved-tensor hooks are to be inlined")
    for node in joint.graph.nodes:
        if node.target is aten.copy_.default and is_in_backward(node):
            raise Unsupported("the backward pass writes to a tensor")
        if node.op == "placeholder" and not isinstance(example(node), torch.Tensor | torch.SymInt | int | None):
            raise Unsupported("it takes an object")


def checkpoint_of(node: Node) -> int:
    """The number of the `torch.utils.checkpoint` that wants the node computed again, or 0."""
    return int(node.meta.get("ac_graph_id") or 0) + 1 if must_recompute(node) else 0


def lower_whole(joint: fx.GraphModule, segment: Segment, forward: Host) -> list[int]:
    """Gives the checkpoint of each node that the segment's Graph then has."""
    checkpoints: list[int] = []
    for node in joint.graph.nodes:
        if is_free(node, segment):
            continue
        if not runs_on_host(node, segment, forward):
            if computing_device(node) != segment.device:
                raise Unsupported("it computes on several devices")
            segment.lower(node)
            checkpoints += [checkpoint_of(node)] * (segment.builder.graph.nodes - len(checkpoints))
        elif is_in_backward(node) or waits_for(node, segment):
            raise Unsupported("it reads a value halfway")
        else:
            forward.copy(node)
    return checkpoints


def is_read_through_a_copy(node: Node) -> bool:
    """That is how AOTAutograd guards an input that it writes to after the forward graph. Backward cannot read it."""
    return all(user.target is aten.clone.default or user.target in SIZE_QUERIES for user in node.users)


def tensors_among(results: list[Any]) -> list[Node]:
    return [result for result in results if isinstance(result, Node) and isinstance(example(result), torch.Tensor)]


def with_example(host: Host, output: Any, value: Any) -> Node:
    node = output if isinstance(output, Node) else host.call(operator.getitem, (output,), 0)
    node.meta.setdefault("val", value)
    return node


def with_examples(host: Host, outputs: list[Any], results: list[Any]) -> list[Any]:
    """Under DDP, Dynamo cuts a graph into parts, and takes the examples of one's outputs to compile the next.

    The outputs after the `results` are for the backward pass of that made-up call, so any tensor will do for those.
    """
    context = TracingContext.get()
    if not context.fakify_first_call:
        return outputs
    with context.fake_mode:
        values = [*fx.map_arg(results, example), *(torch.empty(0) for _ in outputs[len(results) :])]
    return [with_example(host, output, value) for output, value in zip(outputs, values, strict=True)]


def partition(
    joint: fx.GraphModule, result_count: int, budget: int, log: _core.PassLog
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Gives two host graphs, or raises an Error if the joint graph cannot become one Graph within the budget."""
    require_plain_training(joint)
    forward, backward = Host(), Host()
    for node in joint.graph.find_nodes(op="placeholder"):
        (backward if is_tangent(node) else forward).copy(node)
    tangents = list(backward.graph.nodes)
    segment = Segment(main_device(joint.graph), portable_scalars(joint.graph), forward, backward)
    checkpoints = lower_whole(joint, segment, forward)

    outputs = tree_leaves(joint.graph.output_node().args[0])
    results, gradients = outputs[:result_count], outputs[result_count:]
    forward_exits = segment.choose_exits([node for node in tensors_among(results) if node in segment], forward)
    backward_exits = segment.choose_exits(tensors_among(gradients), backward)
    segment.add_exits(forward_exits + backward_exits)
    segment.add_updates()

    early = [entry for entry in segment.entries if entry.source.graph is forward.graph]
    late = [entry for entry in segment.entries if entry.source.graph is backward.graph]
    count = len(forward_exits)
    copied = {
        forward[x] for x in joint.graph.find_nodes(op="placeholder") if x in forward and is_read_through_a_copy(x)
    }
    fleeting = [position for position, entry in enumerate(early) if entry.source in copied]
    order = [x.position for x in early], [x.position for x in late]
    graph = segment.builder.graph
    if any(checkpoints):
        graph = _core.recompute_checkpoints(graph, count, checkpoints + [0] * (graph.nodes - len(checkpoints)))
    cut = _core.partition(graph, *order, fleeting, count, budget, segment.device != CPU, log)
    kept = [early[position] for position in cut.saved_inputs]
    saved_layouts = output_layouts(cut.forward, range(count, count + cut.saved_values))
    terms = list(segment.sizes.symbols)

    taken, given = [entry.layout for entry in early], segment.exits[:count] + saved_layouts
    program = Launch(cut.forward, segment.device, taken, given, segment.builder.requirements)
    written = program.append_to(forward, [entry.source for entry in early], terms)
    for node, result in zip(forward_exits, written, strict=False):
        forward.define(node, result)
    saved = [entry.source for entry in kept] + written[count:]
    symbols = sorted({symbol for term in terms for symbol in term.free_symbols}, key=str)

    # AOTAutograd passes the backward graph its symbols, then the saved tensors, then the tangents.
    with backward.graph.inserting_before(tangents[0] if tangents else None):
        for symbol in symbols:
            backward.receive(symbol, forward.example(symbol))
        received = [backward.graph.placeholder(f"saved_{position}") for position in range(len(saved))]
    for placeholder, source in zip(received, saved, strict=True):
        placeholder.meta["val"] = source.meta.get("val")
    layouts = [entry.layout for entry in kept] + saved_layouts + [entry.layout for entry in late]
    program = Launch(cut.backward, segment.device, layouts, segment.exits[count:])
    written = program.append_to(backward, received + [entry.source for entry in late], terms)
    for node, result in zip(backward_exits, written, strict=True):
        backward.define(node, result)

    passed_on = [*fx.map_arg(results, forward.__getitem__), *saved, *map(forward.evaluate, symbols)]
    passed_on = with_examples(forward, passed_on, results)
    return forward.finish(joint, passed_on), backward.finish(joint, fx.map_arg(gradients, backward.__getitem__))
