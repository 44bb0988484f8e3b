"""A run of ATen nodes that becomes one Graph."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from hagane import _core, _tensors
from hagane._devices import CPU, device_of, is_cpu_scalar
from hagane._host import Host
from hagane._layout import Layout, require_offset, require_plain
from hagane._nodes import SIZE_QUERIES, aten, example, is_number, is_view, op_name, source_line
from hagane._registry import COUNTS, LOWERINGS, Call
from hagane._sizes import Sizes
from hagane._value import Builder, Size, Unsupported, Value, dtype_name

RESULT_KEYWORDS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
# What one of PyTorch's kernels leaves for its own backward pass. Lowerings neither compute nor read it.
KERNEL_STATE = {"philox_seed", "philox_offset", "cum_seq_q", "cum_seq_k", "max_q", "max_k", "reserve"}


@dataclass
class Entry:
    """An input of the Graph."""

    position: int
    source: Node  # of the host's graph
    layout: Layout
    memory: Value


class Segment:
    def __init__(
        self, device: torch.device, portable: Set[Node], host: Host, backward_host: Host | None = None
    ) -> None:
        self.device = device
        self.portable = portable  # lowered when they are first asked for, and never given to the host
        self.cpu_scalars: set[Value] = set()
        self.counted: set[Node] = set()  # those whose size an earlier Program has found
        self.builder = Builder()
        self.sizes = Sizes(self.builder.graph, host.knows)
        self.entries: list[Entry] = []
        self.exits: list[Layout] = []
        self.updates: dict[int, Value] = {}
        self._host = host
        self._backward_host = backward_host or host
        self._values: dict[Node, Any] = {}
        self._entered: dict[Node, Entry] = {}
        self._lowered: dict[Node, None] = {}
        self._seed: Value | None = None
        self._streams = itertools.count()

    def __contains__(self, node: Node) -> bool:
        return node in self._lowered

    def lower(self, node: Node) -> None:
        """Raises an Error that says why, if the node cannot join."""
        required = len(self.builder.requirements)
        try:
            self._values[node] = self._compute(node)
        except _core.Error:
            del self.builder.requirements[required:]
            raise
        self._lowered[node] = None

    def count(self, node: Node) -> Value:
        """The size of the node's results that depends on data."""
        self.builder.origin = _core.Origin(op_name(node), *source_line(node))
        arguments, keywords = self._arguments(node)
        return COUNTS[node.target](Call(self, node), *arguments, **keywords).reshape(())

    def value(self, node: Node) -> Any:
        if node not in self._values:
            origin = self.builder.origin
            self._values[node] = self._compute(node) if node in self.portable else self._bring_in(node)
            self.builder.origin = origin
            if isinstance(self._values[node], Value) and (is_cpu_scalar(node) or is_number(node)):
                self.cpu_scalars.add(self._values[node])
        return self._values[node]

    def random_stream(self) -> tuple[Value, Value]:
        """A key for random bits, which is new at each call, and the next of its streams."""
        if self._seed is None:
            self._seed = self._enter(
                self._host.call(_tensors.draw_seed, self.device), Layout(torch.int64, (), ())
            ).memory
        return self._seed, self.builder.full((), next(self._streams), torch.int64)

    def base(self, node: Node) -> Node:
        """The node whose memory `node` is a view of, as far as this segment can see."""
        while node in self and is_view(node):
            node = node.args[0]
        return node

    def layout(self, node: Node) -> Layout:
        return Layout.of(example(node), self.sizes)

    def memory(self, base: Node) -> Value:
        """All that lies from the first element of `base` to its last."""
        value = self.value(base)
        return self._entered[base].memory if base in self._entered else self.layout(base).write(value)

    def offset_in_storage(self, base: Node) -> Size:
        """No guard covers that of an input, so the host checks it."""
        offset = example(base).storage_offset()
        if base.op == "placeholder" and base in self._host and isinstance(offset, int):
            self._host.graph.call_function(require_offset, (self._host[base], offset))
        return self.sizes.size(offset)

    def needed_later(self) -> list[Node]:
        def is_needed(node: Node) -> bool:
            users = (user for user in node.users if user not in self and user.target not in SIZE_QUERIES)
            return any(users) and not is_number(node)

        return list(filter(is_needed, self._lowered))

    def is_left_out(self, node: Node) -> bool:
        """Whether it is a result that its lowering did not compute, since nothing reads its elements."""
        return self._values[node] is None

    def choose_exits(self, needed: Sequence[Node], host: Host) -> list[Node]:
        """What the Program must write so that `host` can make the needed tensors, aliased as they are in eager."""
        families: dict[Node, list[Node]] = {}
        for node in dict.fromkeys(needed):
            families.setdefault(self.base(node), []).append(node)
        return [
            views[0] if len(views) == 1 and self._can_stand_alone(views[0]) else base
            for base, views in families.items()
            if base not in host
        ]

    def add_exits(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.add_exit(self.value(node), self.layout(node))

    def add_exit(self, value: Value, layout: Layout) -> None:
        self.exits.append(layout)
        self.builder.graph.add_output(layout.write(value).handle)

    def add_updates(self) -> None:
        for position, value in self.updates.items():
            self.builder.graph.add_update(position, value.handle)

    def _compute(self, node: Node) -> Any:
        self.builder.origin = _core.Origin(op_name(node), *source_line(node))
        if node.target is operator.getitem:
            return self._values[node.args[0]][node.args[1]]
        if node.target is aten.copy_.default:
            return self._update(*node.args[:2])
        if node.target not in LOWERINGS:
            raise Unsupported("it has no lowering")
        arguments, keywords = self._arguments(node)
        return self._fit(LOWERINGS[node.target](Call(self, node), *arguments, **keywords), example(node))

    def _can_stand_alone(self, view: Node) -> bool:
        return statically_known_true(example(view).storage_offset() == 0) and self.layout(view).order is not None

    def _enter(self, source: Node, layout: Layout) -> Entry:
        described = self.builder.graph.add_input(source.name, dtype_name(layout.dtype), layout.memory_shape)
        self.entries.append(Entry(len(self.entries), source, layout, Value(self.builder, *described)))
        return self.entries[-1]

    def _bring_in(self, node: Node) -> Any:
        traced = example(node)
        if isinstance(traced, int | float):
            return traced
        if isinstance(traced, torch.SymInt):
            return self.sizes.size(traced)
        if isinstance(traced, torch.SymFloat | torch.SymBool):
            dtype = torch.bool if isinstance(traced, torch.SymBool) else torch.float64
            held = self._host.call(_tensors.hold, self._host[node], self.device)
            return self._enter(held, Layout(dtype, (), ())).memory
        if not isinstance(traced, torch.Tensor):
            raise Unsupported(f"it takes a {type(traced).__name__}")
        if traced.is_neg():
            raise Unsupported("it takes a lazily negated tensor")
        if node.op == "get_attr" and self.device != CPU and is_cpu_scalar(node):
            with unset_fake_temporarily():
                number = operator.attrgetter(str(node.target))(node.graph.owning_module).item()
            return self.builder.full((), number, traced.dtype)
        host = self._backward_host if node in self._backward_host else self._host
        source = host[node]
        if device_of(node) != self.device:
            source = host.call(_tensors.move, source, self.device)
        entry = self._entered[node] = self._enter(source, self.layout(node))
        return entry.layout.read(entry.memory)

    def _arguments(self, node: Node) -> tuple[list[Any], dict[str, Any]]:
        if node.kwargs.get("generator") is not None:
            raise Unsupported("it has a generator of its own")
        arguments: list[Any] = []
        keywords = {}
        for position, formal in enumerate(node.target._schema.arguments):
            if formal.kwarg_only and formal.name in RESULT_KEYWORDS:
                continue
            given = (
                node.args[position] if position < len(node.args) else node.kwargs.get(formal.name, formal.default_value)
            )
            if formal.name in KERNEL_STATE:
                arguments.append(None)
            elif formal.kwarg_only:
                keywords[formal.name] = self._convert(given)
            else:
                arguments.append(self._convert(given))
        return arguments, keywords

    def _convert(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._convert(item) for item in argument]
        if isinstance(argument, complex):
            raise Unsupported("complex numbers are not supported")
        return self.value(argument) if isinstance(argument, Node) else argument

    def _fit(self, result: Any, traced: Any) -> Any:
        """Gives a lowering's results the types that tracing found."""
        if isinstance(traced, tuple | list):
            return [self._fit(*pair) for pair in zip(result, traced, strict=True)]
        if isinstance(traced, int | torch.SymInt):
            return self.sizes.size(traced)
        if result is None or not isinstance(traced, torch.Tensor):
            return None
        require_plain(traced)
        shape = self.sizes.shape(traced.shape)
        result = result.to(traced.dtype)
        return result.expand(shape) if result.rank == len(shape) else result.reshape(shape)

    def _update(self, target: Node, source: Node) -> Value:
        old = self.value(target)
        if target not in self._entered:
            raise Unsupported("it writes to a tensor that is not an input")
        entry = self._entered[target]
        new = self.value(source).to(old.dtype).expand(old.shape)
        self.updates[entry.position] = entry.layout.write(new, entry.memory)
        return new
