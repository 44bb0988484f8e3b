"""Products of matrices and vectors."""

from collections.abc import Sequence

import torch

from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Operand, Value


def multiply(a: Value, b: Value) -> Value:
    return a.emit("matmul", b.expand((*a.shape[:-2], a.shape[-1], b.shape[-1])))


def scaled(x: Value, factor: Operand) -> Value:
    return x if factor == 1 else x * x.builder.tensor(factor, x.dtype)


def accumulate(base: Value, product: Value, beta: Operand, alpha: Operand) -> Value:
    """beta * base + alpha * product. As in BLAS, an operand whose factor is 0 is not read, so its NaNs stay out."""
    product = product.full_like(0) if alpha == 0 else scaled(product, alpha)
    return product if beta == 0 else product + scaled(base.to(product.dtype), beta)


@lowers(aten.mm.default, aten.bmm.default)
def mm(call: Call, a: Value, b: Value) -> Value:
    return multiply(a, b)


@lowers(aten.mm.dtype, aten.bmm.dtype)
def mm_to(call: Call, a: Value, b: Value, dtype: torch.dtype) -> Value:
    return multiply(a.to(dtype), b.to(dtype))


@lowers(aten._int_mm.default)
def int_mm(call: Call, a: Value, b: Value) -> Value:
    return multiply(a.to(torch.int32), b.to(torch.int32))


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmm.dtype, aten.baddbmm.dtype)
def addmm(call: Call, base: Value, a: Value, b: Value, *_dtype: torch.dtype, beta: Operand, alpha: Operand) -> Value:
    return accumulate(base, multiply(a.widen(), b.widen()), beta, alpha)


@lowers(aten.addbmm.default)
def addbmm(call: Call, base: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand) -> Value:
    batch, rows, depth = a.shape
    side_by_side = a.transpose(0, 1).reshape((rows, batch * depth))
    return addmm(call, base, side_by_side, b.reshape((batch * depth, b.shape[2])), beta=beta, alpha=alpha)


@lowers(aten.mv.default, aten.dot.default, aten.vdot.default)
def mv(call: Call, a: Value, vector: Value) -> Value:
    """A sum, since a vector leaves a matmul nothing to reuse. It is not yet rounded to a 16-bit dtype."""
    return (a.widen() * vector.widen()).reduce("sum", -1).reshape(a.shape[:-1])


@lowers(aten.addmv.default)
def addmv(call: Call, base: Value, a: Value, vector: Value, *, beta: Operand, alpha: Operand) -> Value:
    return accumulate(base, mv(call, a, vector), beta, alpha)


@lowers(aten.addr.default)
def addr(call: Call, base: Value, column: Value, row: Value, *, beta: Operand, alpha: Operand) -> Value:
    base, column, row = (x.to(call.dtype) for x in (base, column, row))
    outer = scaled(column, alpha).unsqueeze(1) * row
    return outer if beta == 0 else scaled(base, beta) + outer


@lowers(aten._trilinear.default)
def trilinear(
    call: Call,
    a: Value,
    b: Value,
    c: Value,
    missing_in_a: Sequence[int],
    missing_in_b: Sequence[int],
    missing_in_c: Sequence[int],
    summed: Sequence[int],
    _unrolled: int,
) -> Value:
    """`F.bilinear` and its gradients. An axis is summed as soon as no later factor has it."""
    rank = a.rank + len(missing_in_a)

    def aligned(x: Value, missing: Sequence[int]) -> Value:
        for axis in sorted(dim % rank for dim in missing):
            x = x.unsqueeze(axis)
        return x.widen()

    def total(x: Value, axes: set[int]) -> Value:
        return x.reduce("sum", list(axes)) if axes else x

    axes = {dim % rank for dim in summed}
    early = axes & {dim % rank for dim in missing_in_c}
    first = total(aligned(a, missing_in_a) * aligned(b, missing_in_b), early)
    return total(first * aligned(c, missing_in_c), axes - early)
