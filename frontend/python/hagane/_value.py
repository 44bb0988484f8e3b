"""Values of a Graph under construction. Their methods broadcast as PyTorch does, but never promote."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch

from hagane import _core
from hagane._requirements import Requirement

Size: TypeAlias = int | _core.Expr
Shape: TypeAlias = tuple[Size, ...]

DTYPE_NAMES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}


class Unsupported(_core.Error):
    """Why a node has to run in PyTorch."""


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPE_NAMES:
        raise Unsupported(f"{dtype} is not supported")
    return DTYPE_NAMES[dtype]


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def fits(number: float, dtype: torch.dtype) -> bool:
    """Whether eager stores the number without complaint. It lets a negative integer wrap around in uint8."""
    if dtype == torch.bool:
        return True
    if dtype.is_floating_point:
        return not math.isfinite(number) or abs(number) <= torch.finfo(dtype).max
    limits = torch.iinfo(dtype)
    return (-limits.max if dtype == torch.uint8 and isinstance(number, int) else limits.min) <= number <= limits.max


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def row_major_strides(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def replaced(shape: Sequence[Size], axis: int, *sizes: Size) -> Shape:
    """`shape` with any number of sizes in place of the one at `axis`, which is not negative."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*padded, strict=True))


def wrapped(position: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative, as one that counts from the start."""
    if _core.prove_le(0, position):
        return position
    return position + size * _core.minimum(_core.maximum(-position, 0), 1)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Builder:
    """Appends nodes to a Graph, blaming `origin` for them."""

    def __init__(self) -> None:
        self.graph = _core.Graph()
        self.origin = _core.Origin("", "", 0)
        self.requirements: list[Requirement] = []

    def require_equal(self, left: Size, right: Size, complaint: str = "the sizes {} and {} differ") -> None:
        self._require(Requirement(left, right, True, complaint, self.origin))

    def require_at_most(self, left: Size, right: Size, complaint: str) -> None:
        self._require(Requirement(left, right, False, complaint, self.origin))

    def _require(self, requirement: Requirement) -> None:
        if requirement.is_proved():
            return
        if isinstance(requirement.left, int) and isinstance(requirement.right, int):
            raise Unsupported(requirement.complaint.format(requirement.left, requirement.right))
        self.requirements.append(requirement)

    def emit_all(self, op: str, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        """Any op of ir/op_table.h, with all its results."""
        if "dtype" in attributes:
            attributes["dtype"] = dtype_name(attributes["dtype"])
        results = self.graph.add(op, [operand.handle for operand in operands], attributes, self.origin)
        return tuple(Value(self, *result) for result in results)

    def emit(self, op: str, *operands: Value, **attributes: Any) -> Value:
        return self.emit_all(op, *operands, **attributes)[0]

    def full(self, shape: Sequence[Size], fill: Operand, dtype: torch.dtype) -> Value:
        if isinstance(fill, _core.Expr):
            fill = self.emit("size", size=fill)
        if isinstance(fill, Value):
            return fill.to(dtype).expand(shape)
        number = int(fill) if isinstance(fill, bool) else fill
        if dtype.is_floating_point and abs(number) >= 2**63:
            number = float(number)
        return self.emit("constant", shape=shape, value=(dtype_name(dtype), number))

    def tensor(self, operand: Operand, dtype: torch.dtype) -> Value:
        """A Value or a number, as a Value of this dtype."""
        return operand.to(dtype) if isinstance(operand, Value) else self.full((), operand, dtype)

    def iota(self, shape: Sequence[Size], axis: int) -> Value:
        return self.emit("iota", shape=shape, axis=axis % len(shape))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        shape = parts[0].shape
        fitted = [part.expand(replaced(shape, axis, part.shape[axis])) for part in parts]
        return self.emit("concat", *fitted, axis=axis) if len(parts) > 1 else parts[0]


def pointwise(op: str, *operands: Operand, **attributes: Any) -> Value:
    """Broadcasts the operands. Numbers take the dtype of the last Value among them."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    builder, dtype = values[-1].builder, values[-1].dtype
    shape = broadcast_shapes(*(value.shape for value in values))
    fitted = [x.expand(shape) if isinstance(x, Value) else builder.full(shape, x, dtype) for x in operands]
    return builder.emit(op, *fitted, **attributes)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """At least one of the choices is a Value."""
    return pointwise("select", condition, chosen, otherwise)


class Value:
    __slots__ = ("builder", "dtype", "handle", "shape")

    def __init__(self, builder: Builder, handle: int, dtype: str, shape: Shape) -> None:
        self.builder = builder
        self.handle = handle
        self.dtype = DTYPES[dtype]
        self.shape = shape

    def __repr__(self) -> str:
        return f"{DTYPE_NAMES[self.dtype]}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise Unsupported("needs a fixed number where it has one that is known only at run time")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def axis(self, dim: int) -> int:
        """One of PyTorch's dims, which may count from the end."""
        return dim % max(self.rank, 1)

    def axes(self, dims: Sequence[int] | int | None) -> list[int]:
        """The axes that a reduction over `dims` takes, in ascending order. No dims means all."""
        listed = [dims] if isinstance(dims, int) else dims
        return sorted(map(self.axis, listed)) if listed and self.rank else list(range(self.rank))

    def emit(self, op: str, *others: Value, **attributes: Any) -> Value:
        return self.builder.emit(op, self, *others, **attributes)

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.emit("cast", dtype=dtype)

    def widen(self) -> Value:
        """In the dtype that arithmetic on it is carried out in."""
        return self.to(compute_dtype(self.dtype))

    def full_like(self, fill: Operand) -> Value:
        return self.builder.full(self.shape, fill, self.dtype)

    # Views. PyTorch's guards may prove two sizes equal whose forms differ. The Graph's types know only forms, so
    # `reshape` and `expand` change from one to the other with a slice that takes everything, and require that it does.

    def reshape(self, shape: Sequence[Size]) -> Value:
        if tuple(shape) == self.shape:
            return self
        if (count := product(shape)) != self.count:
            return self.reshape([self.count]).expand([count]).reshape(shape)
        return self.emit("reshape", shape=shape)

    def expand(self, shape: Sequence[Size]) -> Value:
        if tuple(shape) == self.shape:
            return self
        result = self.reshape((1,) * (len(shape) - self.rank) + self.shape)
        for axis, (old, new) in enumerate(zip(result.shape, shape, strict=True)):
            if old not in (1, new) and not (isinstance(old, int) and isinstance(new, int)):
                self.builder.require_equal(old, new)
                result = result.slice(axis, 0, new)
        return result if result.shape == tuple(shape) else result.emit("broadcast", shape=shape)

    def with_sizes(self, shape: Sequence[Size], complaint: str) -> Value:
        """As `expand`, but nothing broadcasts. The complaint has places for the size found and the one needed."""
        if self.rank != len(shape):
            raise Unsupported(f"it needs {len(shape)} axes where it has {self.rank}")
        for old, new in zip(self.shape, shape, strict=True):
            self.builder.require_equal(old, new, complaint)
        return self.expand(shape)

    def unsqueeze(self, dim: int) -> Value:
        axis = dim % (self.rank + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def flatten(self) -> Value:
        return self.reshape([self.count])

    def at_least_1d(self) -> Value:
        return self if self.rank else self.reshape([1])

    def along(self, axis: int, rank: int) -> Value:
        """A vector, with axes of size 1 around it so that it lies along `axis`."""
        return self.reshape(replaced((1,) * rank, axis, self.count))

    def permute(self, dims: Sequence[int]) -> Value:
        axes = [self.axis(dim) for dim in dims]
        return self if axes == sorted(axes) else self.emit("permute", axes=axes)

    def transpose(self, first: int, second: int) -> Value:
        swap = {self.axis(first): self.axis(second), self.axis(second): self.axis(first)}
        return self.permute([swap.get(axis, axis) for axis in range(self.rank)])

    def slice(self, dim: int, start: Size, size: Size, step: int = 1) -> Value:
        return self.emit("slice", axis=self.axis(dim), start=start, size=size, step=step)

    def strided(self, shape: Sequence[Size], strides: Sequence[Size], offset: Size = 0) -> Value:
        return self.emit("strided", shape=shape, strides=strides, offset=offset)

    def overwrite(self, patch: Value, strides: Sequence[Size], offset: Size = 0) -> Value:
        return self.emit("overwrite", patch.to(self.dtype), strides=strides, offset=offset)

    def pad(self, dim: int, before: Size, after: Size, fill: Operand = 0) -> Value:
        """Neither width is negative."""
        axis = self.axis(dim)
        first, last = (self.builder.full(replaced(self.shape, axis, n), fill, self.dtype) for n in (before, after))
        return self.builder.concat([first, self, last], axis)

    def positions(self, dim: int) -> Value:
        """Each element's position along `dim`."""
        return self.builder.iota(self.shape, dim)

    def gather(self, axes: Sequence[int], *indices: Value, wrap: bool = False) -> Value:
        """The indices broadcast with each other, and with this Value along the axes that they do not index."""
        shape = self._indexed_shape(axes, indices)
        whole = [self.shape[axis] if axis in axes else size for axis, size in enumerate(shape)]
        return self.expand(whole).emit("gather", *(index.expand(shape) for index in indices), axes=axes, wrap=wrap)

    def scatter(
        self, axes: Sequence[int], source: Value, *indices: Value, accumulate: bool = False, wrap: bool = False
    ) -> Value:
        """Writes or adds `source` where `gather` would read it."""
        if accumulate and self.dtype == torch.bool:
            return self.combine("scatter_max", axes, source, *indices, wrap=wrap)
        return self.combine("scatter", axes, source, *indices, accumulate=accumulate, wrap=wrap)

    def combine(self, op: str, axes: Sequence[int], source: Value, *indices: Value, **attributes: Any) -> Value:
        """Any of the scatters."""
        shape = self._indexed_shape(axes, indices)
        return self.emit(op, *(x.expand(shape) for x in (source.to(self.dtype), *indices)), axes=axes, **attributes)

    def _indexed_shape(self, axes: Sequence[int], indices: Sequence[Value]) -> Shape:
        others = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return broadcast_shapes(others, *(index.shape for index in indices))

    def reduce(self, op: str, dims: Sequence[int] | int | None = None, **attributes: Any) -> Value:
        """The reduced axes stay, with size 1."""
        return self.emit(op, axes=self.axes(dims), **attributes)

    # Pointwise ops.

    def __neg__(self) -> Value:
        return self.emit("neg")

    def __abs__(self) -> Value:
        return self.emit("abs")

    def __invert__(self) -> Value:
        return self.emit("not")

    def __add__(self, other: Operand) -> Value:
        return pointwise("or" if self.dtype == torch.bool else "add", self, other)

    def __mul__(self, other: Operand) -> Value:
        return pointwise("and" if self.dtype == torch.bool else "mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Value:
        return pointwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return pointwise("sub", other, self)

    def __truediv__(self, other: Operand) -> Value:
        """On integers it truncates."""
        return pointwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return pointwise("div", other, self)

    def __and__(self, other: Operand) -> Value:
        return pointwise("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return pointwise("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return pointwise("xor", self, other)

    def __lt__(self, other: Operand) -> Value:
        return pointwise("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return pointwise("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return pointwise("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return pointwise("le", other, self)

    def eq(self, other: Operand) -> Value:
        return pointwise("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return pointwise("ne", self, other)

    def maximum(self, other: Operand) -> Value:
        """NaN if either is. Of two that compare equal, this one."""
        return pointwise("maximum", other, self)

    def minimum(self, other: Operand) -> Value:
        return pointwise("minimum", other, self)

    def exp(self) -> Value:
        return self.emit("exp")

    def log(self) -> Value:
        return self.emit("log")

    def sqrt(self) -> Value:
        return self.emit("sqrt")

    def isnan(self) -> Value:
        return self.ne(self)

    def isinf(self) -> Value:
        return abs(self).eq(math.inf) if self.is_float else self.isnan()


Operand: TypeAlias = Value | float | _core.Expr
