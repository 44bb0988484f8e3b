"""Scaled dot-product attention, forward and backward, and the fused layers of `torch.nn` that hold it."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hagane._nodes import aten
from hagane._registry import Call, decomposes, lowers
from hagane._value import Operand, Unsupported, Value, compute_dtype, where

PADDING_MASK = 1  # the kind of mask that is [batch, keys]


def for_each_head(shared: Value, query: Value, keys: Value) -> Value:
    """Keys or values [batch, groups, s, width], repeated for each head of `query` that shares them."""
    batch, heads = query.shape[:2]
    _, groups, count, _ = keys.shape
    width = shared.shape[3]
    shared = shared.expand((batch, groups, count, width))
    if groups == heads:
        return shared
    return (
        shared.unsqueeze(2).expand((batch, groups, heads // groups, count, width)).reshape((batch, heads, count, width))
    )


def for_each_group(gradient: Value, shared: Value) -> Value:
    batch, heads, count, width = gradient.shape
    groups = shared.shape[1]
    return (
        gradient
        if groups == heads
        else gradient.reshape((batch, groups, heads // groups, count, width)).reduce("sum", 2)
    )


def operands(q: Value, k: Value, v: Value, dropout: float, mask: Value | None, scale: Operand | None) -> list[Value]:
    if dropout != 0:
        raise Unsupported("attention with dropout is left to PyTorch's fused kernel")
    if scale is None:
        scale = 1 / q.builder.tensor(q.shape[3], torch.float64).emit("sqrt")
    keys = for_each_head(k.expand((*k.shape[:3], q.shape[3])), q, k)
    found = [q, keys, for_each_head(v, q, k), q.builder.tensor(scale, compute_dtype(q.dtype))]
    return found if mask is None else [*found, mask.expand((*q.shape[:3], k.shape[2]))]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Value | None,
    scale: Operand | None,
) -> tuple[Value, Value]:
    out, log_sum_exp = call.builder.emit_all("attention", *operands(q, k, v, dropout, attn_mask, scale), causal=causal)
    return out, where(log_sum_exp.eq(-math.inf), 0, log_sum_exp)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    call: Call,
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    out: Value,
    log_sum_exp: Value,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Value | None,
    scale: Operand | None,
) -> tuple[Value, Value, Value]:
    shape = (*q.shape[:3], v.shape[3])
    given = [g.expand(shape), out.expand(shape), log_sum_exp.expand(shape[:3])]
    given += operands(q, k, v, dropout, attn_mask, scale)
    dq, dk, dv, _ = call.builder.emit_all("attention_backward", *given, causal=causal)
    return dq, for_each_group(dk, k), for_each_group(dv, v)


@decomposes(aten._native_multi_head_attention.default)
def multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The fast path of `nn.MultiheadAttention`. Its mask hides what is not zero."""
    if q.is_nested:
        return NotImplemented
    projections = zip((q, k, v), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (
        F.linear(*projection).unflatten(2, (heads, width // heads)).transpose(1, 2) for projection in projections
    )
    scores = (q * (1 / math.sqrt(width // heads))) @ k.transpose(2, 3)
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == PADDING_MASK and mask.dim() == 2 else mask
        scores = scores.masked_fill(hidden.to(torch.bool), -math.inf)
    weights = scores.softmax(-1)
    out = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return out, (weights.mean(1) if average_weights else weights) if need_weights else None


@decomposes(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    norm1_weight: Tensor,
    norm1_bias: Tensor,
    norm2_weight: Tensor,
    norm2_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`."""
    if x.is_nested:
        return NotImplemented

    def attend(h: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return multi_head_attention(h, h, h, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed(h: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(h, up_weight, up_bias)), down_weight, down_bias)

    for block, weight, bias in ((attend, norm1_weight, norm1_bias), (feed, norm2_weight, norm2_bias)):
        norm = partial(F.layer_norm, normalized_shape=(width,), weight=weight, bias=bias, eps=epsilon)
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x
