// Expressions that mean the same in C++ and, after a few replacements of text, in PyTorch. tests/frontend/
// test_parity.py describes the inputs. A case passes if both sides give the same results and gradients, or both throw.
#pragma once

#include "tests/programs/parity_scope.h"

namespace hagane::parity {

#define CASE(...) \
  if (is_chosen(#__VA_ARGS__)) results = joined({__VA_ARGS__})

inline void Scope::pointwise() {
#define UNARY(op) \
  CASE(op(p));    \
  CASE(op(h));    \
  CASE(op(edge)); \
  CASE(op(i));
  HAGANE_DETAIL_UNARY_OPS(UNARY)
  HAGANE_DETAIL_PREDICATES(UNARY)
#undef UNARY
#define BINARY(op)                   \
  CASE(op(p, v));                    \
  CASE(op(edge, edge.unsqueeze(1))); \
  CASE(op(i, j));
  HAGANE_DETAIL_BINARY_OPS(BINARY)
#undef BINARY
  CASE(abs(a), relu(a), sign(a), frac(a * 3), acosh(p + 1), lgamma(a), digamma(a));
  CASE(2 - a, 2 / p, -a % 0.75, pow(2, a), pow(a, 3), pow(p, -0.5), pow(p, 1.7), pow(a, 0));
  CASE(i % 3, 7 % j, i / 2, pow(i, 2), i << 2, i >> 1, ~i, i & 6, m ^ n, ~m | n);
  CASE(add(a, b, 2), sub(a, v, 0.5), add(i, j, 3), addcmul(a, b, v, 0.5), addcdiv(a, b, p, 2));
  CASE(div(a, p, "floor"), div(a, p, "trunc"), div(i, j, "floor"), div(i, j, "trunc"));
  CASE(lerp(a, b, 0.25), lerp(a, v, p));
  CASE(clamp(a, -0.5, 0.5), clamp(a, b, p), clamp(i, 0), clamp(i, {}, 1.5), clamp(edge, -1, 1));
  CASE(fake_quantize_per_tensor_affine(a, 0.125, 5, 0, 15),
       fake_quantize_per_channel_affine(img, ch.detach().abs() + 0.1, ch.gt(0).to(DType::Int32), 1, -2, 3));
  CASE(where(m, a, v), where(m, a, 0), where(m, 1, 2.5), where(m, i, h), masked_fill(t, m, -1), masked_fill(a, m, s));
  CASE(isclose(a, b, 0.5, 0.1), isclose(edge, edge.unsqueeze(1), 0.1, 0, true));
  CASE(gelu(a), gelu(a, "tanh"), silu(a), mish(a), logsigmoid(a * 30));
  CASE(leaky_relu(a, 0.2), elu(a, 0.5), softplus(a * 9, 2, 5), gelu(bf), silu(h));
  CASE(a.t() + b.t(), a.t() * p.t().contiguous(), none + v, s * s);
}

inline void Scope::promotion() {
  CASE(i8 + u8, i8 * i32, u8 - 3, i8 * 100, m + n, m * n, m + 1, m * 0.5, i32 + i, i32 / j);
  CASE(h + bf, h * a, bf + d, h + i, h * 0.1, bf / 3, h + 0.1, 1 / h);
  CASE(h * s, i32 * s, i8 + tensor(3), a + s.to(DType::Float64), m + tensor(2), s + s.to(DType::Float64));
  CASE(u8 > i8, i == a, h < 0.1, m == 1, maximum(i, a), pow(i32, 0.5), atan2(i, j));
  CASE(a.to(DType::Int8), (p * 200).to(DType::UInt8), a.to(DType::Bool), d.to(DType::Float16), i.to(DType::BFloat16));
  CASE(sum(m), sum(u8, 1), prod(i8, 0), sum(h, 0), sum(a, 0, false, DType::Float64), mean(i, 1, true, DType::Float32));
  CASE(cat({i, h}), stack({m, i8}), cumsum(m, 1), any(u8, 1), softmax(h, 1, DType::Float32));
  CASE(m - n);
  CASE(mean(i));
  CASE(pow(i, -1));
  CASE(matmul(a, d.t()));
}

inline void Scope::creation() {
  CASE(zeros({2, 3}), ones(a.sizes(), DType::Int8), full({2}, 3), full({2}, 1.5), full({2}, true));
  CASE(zeros_like(i), ones_like(a, DType::Int32), full_like(h, 0.1), eye(a.size(0)), eye(2, a.size(1), DType::Bool));
  CASE(arange(a.size(0)), arange(9, 1, -3), arange(0.5, 2), arange(0, 1, 0.1), arange(3, DType::Float16));
  CASE(linspace(-1, 2, a.size(1)), linspace(0, 1, 1), linspace(0, 9, 4, DType::Int64), tensor({1.5, 2.0}));
  CASE(tril(t), triu(a, 1), tril(m, -1));
}

inline void Scope::views() {
  CASE(t.view({-1, 2}), t.reshape({t.size(1), -1}), t.mT().reshape({-1}), t.flatten(1), t.unflatten(0, {1, 2}));
  CASE(t.permute({2, 0, 1}), t.transpose(0, -1), a.t(), v.t(), a.unsqueeze(1).squeeze(), t.unsqueeze(-1).squeeze(3));
  CASE(v.expand({2, 3, -1}), a.slice(1, 1, -1), a.slice(1, -3, 99, 2), a.slice(0, 2, 1), t.narrow(2, 1, 2), t[1][-1]);
  CASE(a.split(2, 1)[1]);
  CASE(t.chunk(2), t.unbind(0), a.split_with_sizes({1, a.size(0) - 1}));
  CASE(a.diagonal(), t.diagonal(1, 1, 2), t.diagonal(-1, 2, 0), a.as_strided({3, 2}, {1, 2}, 1));
  CASE(a.view(DType::Int32), i.view(DType::Int16), a.detach() * a);
  CASE(cat({a, b, none}), cat({a, p.slice(1, 1)}, -1), stack({a, b}, 1), flip(t, {0, 2}), repeat(a, {2, 1, 3}));
  CASE(pad(a, {1, 2, 0, 1}, "constant", 0.5), pad(a, {-1, 1}), pad(seq, {2, 1}, "reflect"));
  CASE(pad(img, {1, 2, 2, 0}, "replicate"), pad(seq, {2, 3}, "circular"));
  CASE(x.add_(v).mul_(2).sigmoid_());
  CASE(x.slice(1, 1, 99, 2).mul_(3), x);
  CASE(x.t()[1].copy_(s), x);
  CASE(x.diagonal().zero_(), x);
  CASE(x.view({-1}).narrow(0, 2, 5).clamp_(0, 1), x);
  CASE(x.masked_fill_(m, 2).tril_().addcmul_(a, b));
  CASE(x.add_(t));
}

inline void Scope::reductions() {
  CASE(sum(t), sum(t, 1), sum(t, {0, -1}, true), sum(s, 0), sum(none, 0));
  CASE(mean(t), mean(t, {1, 2}), mean(bf, 0), mean(none, 0));
  CASE(prod(a), prod(t, 1, true), prod(a * m, 1));
  CASE(amax(t, {0, 2}), amin(a, 1, true), max(a), min(i), amax(round(a), 1), max(edge));
  CASE(max(t, 1), min(a, 0, true), argmax(t), argmin(t, 2), argmax(i, 1, true), argmax(edge));
  CASE(any(m), all(m, 0), any(a, 1, true), all(none));
  CASE(logsumexp(t * 50, {1, 2}), logsumexp(i, 0, true));
  CASE(var(t), var(t, 1, 0, true), hagane::std(a, 0), hagane::std(t + 100, {0, 2}, 2));
  CASE(norm(t), norm(a, 1, 0), norm(a, 3, 1, true), norm(a, INFINITY), norm(a * m, 0), norm(a * 0));
  CASE(softmax(t, 1), softmax(a * 50, -1), log_softmax(t, 0), log_softmax(bf, 1), softmax(s, 0));
  CASE(amax(none, 0));
  CASE(cumsum(t, 1), cumsum(i8, 0), cumprod(a, 1), cumprod(a * m, 0), logcumsumexp(a, 1));
  CASE(cummax(a, 1), cummin(i, 0), cummax(edge, 0));
  CASE(sort(t, 1), sort(i, -1, true), argsort(edge), argsort(m, 0));
  CASE(topk(t, 2), topk(a, 1, 0, false), topk(a, a.size(1) - 1));
}

inline void Scope::contractions() {
  CASE(matmul(a, b.t()), matmul(v, v), matmul(a, v), matmul(v, a.t()), mm(a.t(), b));
  CASE(matmul(t, a.t()), matmul(a, t.mT()), matmul(v, t.mT()), bmm(t, t.mT()), matmul(t.unsqueeze(1), t.mT()));
  CASE(matmul(i, j.t()), matmul(d, d.t()), matmul(bf, bf.t()), matmul(none.t(), none));
  CASE(linear(t, a, b.t()[0]), linear(v, a), linear(a, v));
  CASE(scaled_dot_product_attention(query, key, value));
  CASE(scaled_dot_product_attention(query, key, value, {}, 0, true, 0.7));
  CASE(scaled_dot_product_attention(query, key, value, m));
  CASE(scaled_dot_product_attention(query, key[0], value[0], a));
  CASE(layer_norm(t, {t.size(2)}, v, v * 2), layer_norm(t, a.sizes()), layer_norm(h, v.sizes()));
  CASE(rms_norm(t, v.sizes(), v), rms_norm(t, a.sizes(), {}, 0.1));
}

inline void Scope::indexing() {
  CASE(embedding(idx, a), embedding(rows, a, 1), index_select(t, 1, rows), index_select(a, -1, labels));
  CASE(gather(a, 0, idx), gather(a, 1, perm.slice(0, 1)), one_hot(idx, 7));
  CASE(scatter(a, 1, perm.slice(1, 1), b.slice(1, 1)), scatter(i, 1, perm.slice(1, 1), j),
       scatter(a, 0, idx.slice(0, 0, 1), 9), scatter_add(a, 0, idx, b));
  CASE(scatter_reduce(a, 0, idx, b, "sum", false), scatter_reduce(a, 0, idx, b, "mean"));
  CASE(scatter_reduce(a, 0, idx, b, "prod"), scatter_reduce(i, 0, idx, j, "mean", false));
  CASE(scatter_reduce(a, 0, idx, b, "amax"), scatter_reduce(a, 1, idx, b, "amin", false));
  CASE(index_add(a, 1, rows, b, 2), index_copy(a, 1, perm[0], b));
  CASE(index(t, {{}, idx}), index(t, {{}, rows, -rows}), index(img, {rows * 0, {}, idx}));
  CASE(index_put(a, {idx, perm}, b, true), index_put(a, {labels.slice(0, 0, 1) * 0}, v),
       index_put(t, {m[0].slice(0, 0, 2)}, s));
  CASE(x.slice(1, 1).index_add_(0, rows.slice(0, 0, 2), b.slice(0, 0, 2).slice(1, 1)), x);
  CASE(nonzero(m), nonzero(a * 0), nonzero(s), one_hot(idx));
  CASE(masked_select(t, m), index(a, {m}), index(t, {{}, m}), index_put(a, {m}, masked_select(b, m)));
  CASE(gather(a, 0, idx + 9));
}

inline void Scope::losses() {
  CASE(cross_entropy(a, labels), cross_entropy(a, labels, {}, 1, "none"), cross_entropy(v, labels[0]));
  CASE(cross_entropy(a, labels, abs(v).detach(), 1, "mean", 0.1), cross_entropy(bf, labels, {}, -100, "sum"));
  CASE(cross_entropy(a, softmax(b, 1), {}, -100, "mean", 0.2), cross_entropy(t, idx.slice(0, 0, 2)));
  CASE(nll_loss(a, labels), nll_loss(a, labels, abs(v).detach(), 0, "sum"));
  CASE(mse_loss(a, b), mse_loss(a, b, "none"), l1_loss(a, b, "sum"));
  CASE(binary_cross_entropy_with_logits(a * 9, p));
  CASE(binary_cross_entropy_with_logits(a, p, b.detach(), "none", abs(v).detach()));
}

inline void Scope::images() {
  CASE(conv1d(seq, k1, ch), conv1d(seq[0], k1, {}, 2, 2, 2));
  CASE(conv2d(img, k2, ch, 1, 1));
  CASE(conv2d(img, k2.slice(1, 0, 2), {}, {2, 1}, {0, 2}, {1, 2}, 2));
  CASE(conv2d(img, k2.slice(1, 0, 1), ch, 2, 1, 1, 4));
  CASE(conv3d(vol, k3, ch, {1, 2, 1}, 1));
  CASE(conv_transpose1d(seq, k1, ch, 2, 1, 1));
  CASE(conv_transpose2d(img, k2.slice(1, 0, 2), ch, {2, 1}, 1, {1, 0}, 2, {1, 2}));
  CASE(conv_transpose3d(vol, k3));
  CASE(max_pool1d(seq, 2), max_pool2d(img, 3, 2, 1), max_pool2d(img[0], {2, 3}, 2, 0, {2, 1}, true));
  CASE(avg_pool1d(seq, 3, 2, 1), avg_pool2d(img, 2), avg_pool2d(img, 3, 2, 1, true, false));
  CASE(max_pool3d(vol, 2), avg_pool3d(vol, 2, 1));
  CASE(adaptive_avg_pool1d(seq, 3), adaptive_avg_pool2d(img, 1), adaptive_avg_pool3d(vol, {1, 2, 3}));
  CASE(adaptive_max_pool1d(seq, 1), adaptive_max_pool2d(img, {2, 3}), adaptive_max_pool3d(vol, 2));
  CASE(batch_norm(img, {}, {}, ch, -ch, true), batch_norm(seq, ch.detach(), abs(ch).detach(), ch));
  CASE(group_norm(img, 2, ch, -ch), group_norm(seq, 4));
  CASE(interpolate(img, {}, {2}), interpolate(seq, {4}, {}, "nearest-exact"), interpolate(img, {3, 2}, {}, "area"));
  CASE(interpolate(seq, {}, {1.7}, "linear"));
  CASE(interpolate(img, {4, 11}, {}, "bilinear", true));
  CASE(interpolate(img, {}, {2}, "bicubic"));
  CASE(interpolate(vol, {2, 5, 3}, {}, "trilinear"));
}

inline void Scope::second_derivatives() {
  CASE(curvature(tanh(a) * sigmoid(a) + erf(a) * exp(a) / p + pow(p, a), a));
  CASE(curvature(gelu(a) + gelu(a, "tanh") + silu(a) + softplus(a) + elu(a), a));
  CASE(curvature(softmax(a, 1) + log_softmax(a, 0), a));
  CASE(curvature(layer_norm(a, v.sizes(), v), a));
  CASE(curvature(cross_entropy(matmul(a, matmul(a.t(), b)), labels), a));
  CASE(curvature(cumprod(gather(a, 0, idx), 1).slice(1, 1), a));
  CASE(curvature(scaled_dot_product_attention(key, key, value, {}, 0, true), key));
  CASE(curvature(max_pool1d(conv1d(seq, k1), 2), k1));
  CASE(curvature(batch_norm(seq, {}, {}, ch, ch, true), seq));
}

inline void Scope::layers() {
  CASE(filled(nn::Sequential(nn::Linear(8, 5), nn::GELU("tanh"), nn::LayerNorm(5), nn::Dropout(0), nn::SiLU()))(words));
  CASE(filled(nn::Sequential(nn::Embedding(7, 3), nn::RMSNorm(3), nn::Tanh(), nn::Flatten(), nn::Sigmoid()))(idx));
  CASE(filled(nn::Sequential(nn::Conv2d(4, 6, 3, {.padding = 1, .groups = 2}), nn::GroupNorm(3, 6), nn::ReLU()))(img));
  CASE(filled(nn::Sequential(nn::ConvTranspose1d(4, 2, 3, {.stride = 2}), nn::MaxPool1d(2), nn::AvgPool1d(2)))(seq));
  CASE(filled(nn::Sequential(nn::Upsample({.size = {5, 8}}), nn::AdaptiveAvgPool2d(1)))(img));
  CASE(trained_then_evaluated(filled(nn::BatchNorm2d(4, {.momentum = 0.3})), img));
  CASE(filled(nn::MultiheadAttention(8, 2))(words, words, words));
  CASE(filled(nn::MultiheadAttention(8, 4, {.bias = false, .batch_first = true}))(
      query[0], key[0], value[0], {.attn_mask = a, .average_attn_weights = false}));
  CASE(filled(nn::MultiheadAttention(8, 2))(query[0][0], key[0][0], value[0][0],
                                            {.key_padding_mask = rows == 1, .need_weights = false}));
  CASE(filled(nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 6, .dropout = 0}))(
      words, {.src_mask = triu(eye(words.size(0)) == 0), .is_causal = true}));
  CASE(filled(nn::TransformerEncoderLayer(
      8, 1, {.dim_feedforward = 6, .dropout = 0, .activation = "gelu", .batch_first = true, .norm_first = true}))(
      words, {.src_key_padding_mask = perm == 0}));
}

inline void Scope::optimizers() {
  CASE(stepped(optim::SGD({leaf(a), leaf(v)}, {.lr = 0.1})));
  CASE(stepped(optim::SGD({leaf(a)}, {.lr = 0.1, .momentum = 0.9, .dampening = 0.2, .weight_decay = 0.1})));
  CASE(stepped(optim::SGD({leaf(a)}, {.lr = 0.1, .momentum = 0.9, .nesterov = true})));
  CASE(stepped(optim::Adam({leaf(a)}, {.lr = 0.1, .betas = {0.8, 0.9}, .eps = 0.01, .weight_decay = 0.1})));
  CASE(stepped(optim::AdamW({leaf(a), leaf(s)}, {.lr = 0.1})));
  CASE(optim::clip_grad_norm_({with_grad(a), with_grad(v)}, 0.5), gradients_of_leaves());
  CASE(optim::clip_grad_norm_({with_grad(a)}, 99, INFINITY), gradients_of_leaves());
}

/// Only ops that have one policy on the CPU and on GPUs.
inline void Scope::mixed_precision() {
  CASE(mixed(bf), linear(t, a, b.t()[0]), matmul(a, bf.t()), mm(d, d.t()), relu(a) + bf);
  CASE(mixed(h), linear(a, b), bmm(t, t.mT()), mse_loss(h, a), l1_loss(h, h * 2));
  CASE(mixed(bf), conv2d(img, k2, ch, 1, 1), conv_transpose1d(seq, k1));
  CASE(mixed(bf), scaled_dot_product_attention(query, key, value, a));
  CASE(mixed(bf), nll_loss(bf, labels), binary_cross_entropy_with_logits(bf, bf.sigmoid()), prod(bf, 1));
  CASE(mixed(h), filled(nn::MultiheadAttention(8, 2))(words, words, words, {.need_weights = false}));
  CASE(scaled(optim::SGD({leaf(a), leaf(v)}, {.lr = 0.1, .momentum = 0.9})));
  CASE(scaled(optim::AdamW({leaf(a)}, {.lr = 0.1})));
}

#undef CASE

}  // namespace hagane::parity
