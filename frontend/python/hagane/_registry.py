"""The tables of lowerings and decompositions, and what a lowering is given.

A lowering takes a Call and then the op's arguments in the order of its schema, defaults filled in. Tensors arrive as
Values and symbolic integers as Exprs; a float or a bool that changes from call to call is a Value of rank 0. Keywords
that only describe the result (dtype, device, memory_format and the like) are left out, because every result is cast to
the dtype and given the shape that tracing found. A lowering that raises Unsupported leaves its node to PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import Node

from hagane import _core
from hagane._nodes import example, op_name, source_line
from hagane._value import Builder, Operand, Shape, Size, Unsupported, Value, broadcast_shapes, compute_dtype, fits

if TYPE_CHECKING:
    from hagane._segment import Segment

Function = TypeVar("Function", bound=Callable[..., Any])
Op: TypeAlias = OpOverload | OpOverloadPacket

NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)
NUMBERS_OF_A_KIND = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}

LOWERINGS: dict[OpOverload, Callable[..., Any]] = {}
COUNTS: dict[OpOverload, Callable[..., Value]] = {}
DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {}


class Call:
    """The node that is being lowered."""

    def __init__(self, segment: Segment, node: Node, first_result: int = 0) -> None:
        self.segment = segment
        self.node = node
        self._first_result = first_result
        self.builder: Builder = segment.builder

    def result(self, index: int = 0) -> torch.Tensor:
        """The fake tensor that tracing computed."""
        traced = example(self.node)
        return traced[self._first_result + index] if isinstance(traced, tuple | list) else traced

    @property
    def dtype(self) -> torch.dtype:
        """Of the first result."""
        return self.result().dtype

    @property
    def shape(self) -> Shape:
        return self.shape_of(0)

    def shape_of(self, index: int) -> Shape:
        return self.segment.sizes.shape(self.result(index).shape)

    def full(self, fill: Operand) -> Value:
        """The first result, with `fill` in every element."""
        return self.builder.full(self.shape, fill, self.dtype)

    def promoted_dtype(self) -> torch.dtype:
        """Of the first two arguments."""
        traced = (example(x) if isinstance(x, Node) else x for x in self.node.args[:2])
        return torch.result_type(*(NUMBERS_OF_A_KIND.get(type(x), x) for x in traced))

    def cast(self, operand: Operand) -> Value:
        """In the dtype of the first result."""
        return self.builder.tensor(operand, self.dtype)

    def wide(self, operand: Operand) -> Value:
        """Rounded to the dtype of the first result, and then in the one that arithmetic on that is carried out in."""
        return self.cast(operand).widen()

    def coefficient(self, operand: Operand) -> Value:
        """As `wide`, but never rounded to 16 bits."""
        return self.builder.tensor(operand, compute_dtype(self.dtype))

    @property
    def on_gpu(self) -> bool:
        return self.segment.device.type == "cuda"

    def is_argument(self, operand: Operand) -> bool:
        """Whether eager's CUDA kernel takes it by value, which keeps it from being rounded to 16 bits."""
        return self.on_gpu and (not isinstance(operand, Value) or operand in self.segment.cpu_scalars)

    def stored(self, operand: Operand) -> Value:
        """As `cast`, for the numbers that eager refuses if they overflow."""
        if isinstance(operand, int | float) and not fits(operand, self.dtype):
            raise Unsupported(f"{operand} does not fit in {self.dtype}")
        if isinstance(operand, _core.Expr) and self.dtype in NARROW_INTEGERS:
            limits, complaint = torch.iinfo(self.dtype), f"a number overflows {self.dtype}"
            self.builder.require_at_most(limits.min or -limits.max, operand, complaint)
            self.builder.require_at_most(operand, limits.max, complaint)
        return self.cast(operand)

    def checked(self, value: Value, holds: Value, complaint: str) -> Value:
        """`value`, but reading it where `holds` is false raises a RuntimeError. The two broadcast."""
        origin = self.builder.origin
        self.builder.origin = _core.Origin(f"{op_name(self.node)}: {complaint}", *source_line(self.node))
        shape = broadcast_shapes(value.shape, holds.shape)
        place = (~holds).to(torch.int32).expand(shape).unsqueeze(0)
        result = value.expand(shape).unsqueeze(0).gather([0], place).reshape(shape)
        self.builder.origin = origin
        return result

    def with_count(self, value: Value, size: Size, complaint: str = "its size is not that of what it meets") -> Value:
        """`value`, but an error unless `size` is what `counts` finds. Tracing takes it from any size that it meets."""
        if self.node in self.segment.counted:
            return value
        return self.checked(value, self.segment.count(self.node).eq(size), complaint)

    def random_stream(self) -> tuple[Value, Value]:
        """The seed and the stream of Philox bits that no other node draws from."""
        return self.segment.random_stream()


def overloads(ops: Iterable[Op]) -> list[OpOverload]:
    """A packet stands for all its overloads that write to no argument."""
    found = []
    for op in ops:
        if isinstance(op, OpOverload):
            found.append(op)
        else:
            every = (getattr(op, name) for name in op.overloads())
            found += [overload for overload in every if not overload._schema.is_mutable]
    return found


def recent(name: str) -> list[Op]:
    """The ATen op of that name, or nothing in a PyTorch that is too old to have it."""
    return [getattr(torch.ops.aten, name)] if hasattr(torch.ops.aten, name) else []


def lowers(*ops: Op) -> Callable[[Function], Function]:
    def register(lowering: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(overloads(ops), lowering))
        return lowering

    return register


def counts(*ops: Op) -> Callable[[Function], Function]:
    """Registers how to compute the one size of the ops' results that depends on data, given a lowering's arguments.

    That number leaves its Program, and the node is lowered into the next one, where the size is a symbol like others.
    """

    def register(count: Function) -> Function:
        COUNTS.update(dict.fromkeys(overloads(ops), count))
        return count

    return register


def decomposes(*ops: Op) -> Callable[[Function], Function]:
    """Registers a function of tensors that is traced in place of the ops. It may return NotImplemented."""

    def register(decomposition: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(overloads(ops), decomposition))
        return decomposition

    return register


def decompose(*ops: Op) -> None:
    """Has PyTorch's own decompositions traced in place of those of the ops that have no lowering."""
    known = torch._decomp.decomposition_table
    for op in overloads(ops):
        if op in known:
            DECOMPOSITIONS.setdefault(op, known[op])


def decomposition_table() -> dict[OpOverload, Callable[..., Any]]:
    return {op: decomposition for op, decomposition in DECOMPOSITIONS.items() if op not in LOWERINGS}
