"""The three kernels that PyTorch picks from for attention on a GPU. They differ only in what they pass to backward."""

from collections.abc import Sequence
from typing import Any

from hagane._lowerings.attention import for_each_group, operands
from hagane._nodes import aten, example
from hagane._registry import Call, lowers
from hagane._value import Operand, Unsupported, Value

Results = Sequence[Value | None]


def attend(call: Call, given: Sequence[Value], causal: bool, debugs: bool = False) -> Results:
    if debugs:
        raise Unsupported("it returns its weights for debugging")
    out, log_sum_exp = call.builder.emit_all("attention", *given, causal=causal)
    rows, room = log_sum_exp.shape[2], call.shape_of(1)[2]  # which is padded, or 0 if backward will not run
    if room != rows:
        log_sum_exp = log_sum_exp.slice(2, 0, 0) if room == 0 else log_sum_exp.pad(2, 0, room - rows)
    return [out, log_sum_exp.expand((*out.shape[:2], room)), *[None] * (len(example(call.node)) - 2)]


def gradients(
    g: Value, out: Value, log_sum_exp: Value, given: Sequence[Value], k: Value, v: Value, causal: bool
) -> Results:
    """At q, k, v and the bias."""
    shape = (*given[0].shape[:3], v.shape[3])
    log_sum_exp = log_sum_exp.reshape(log_sum_exp.shape[:3])
    if log_sum_exp.shape[2] != shape[2]:
        log_sum_exp = log_sum_exp.slice(2, 0, shape[2])
    saved = g.expand(shape), out.expand(shape), log_sum_exp.expand(shape[:3])
    dq, dk, dv, dbias = g.builder.emit_all("attention_backward", *saved, *given, causal=causal)
    return dq, for_each_group(dk, k), for_each_group(dv, v), dbias


def require_square_if_causal(q: Value, k: Value, causal: bool) -> None:
    if causal and q.shape[2] != k.shape[2]:
        raise Unsupported("its causal mask starts from the last key")


@lowers(aten._scaled_dot_product_flash_attention.default)
def flash(
    call: Call, q: Value, k: Value, v: Value, dropout: float, causal: bool, debugs: bool, *, scale: Operand | None
) -> Results:
    require_square_if_causal(q, k, causal)
    return attend(call, operands(q, k, v, dropout, None, scale), causal, debugs)


@lowers(aten._scaled_dot_product_flash_attention_backward.default)
def flash_backward(_call: Call, g: Value, q: Value, k: Value, v: Value, *others: Any, scale: Operand | None) -> Results:
    out, log_sum_exp, *_, dropout, causal, _seed, _offset = others
    require_square_if_causal(q, k, causal)
    return gradients(g, out, log_sum_exp, operands(q, k, v, dropout, None, scale), k, v, causal)[:3]


@lowers(aten._scaled_dot_product_efficient_attention.default, aten._scaled_dot_product_cudnn_attention.default)
def with_bias(
    call: Call, q: Value, k: Value, v: Value, bias: Value | None, *others: Any, scale: Operand | None
) -> Results:
    _is_for_backward, dropout, causal, *debugs = others
    return attend(call, operands(q, k, v, dropout, bias, scale), causal, *debugs)


@lowers(aten._scaled_dot_product_efficient_attention_backward.default)
def efficient_backward(
    _call: Call, g: Value, q: Value, k: Value, v: Value, bias: Value | None, *others: Any, scale: Operand | None
) -> Results:
    out, log_sum_exp, _seed, _offset, dropout, wanted, causal = others
    *found, dbias = gradients(g, out, log_sum_exp, operands(q, k, v, dropout, bias, scale), k, v, causal)
    if bias is None or dbias is None or not wanted[3]:
        return [*found, None]
    return [*found, dbias.emit("sum", axes=[axis for axis in range(4) if bias.shape[axis] == 1])]


@lowers(aten._scaled_dot_product_cudnn_attention_backward.default)
def cudnn_backward(_call: Call, g: Value, q: Value, k: Value, v: Value, *others: Any, scale: Operand | None) -> Results:
    out, log_sum_exp, _seed, _offset, bias, *_, dropout, causal = others
    return gradients(g, out, log_sum_exp, operands(q, k, v, dropout, bias, scale), k, v, causal)[:3]
