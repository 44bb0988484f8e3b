// Multi-head attention, and the encoder layer built on it.

#include <hagane/nn.h>
#include <hagane/ops.h>

#include <cmath>
#include <limits>

#include "frontend/ops/attention.h"
#include "frontend/ops/autocast.h"

namespace hagane::nn {
namespace {

using detail::describe;
using detail::fail;
using detail::OpScope;

Tensor as_bias(const Tensor& mask, DType dtype) {
  if (is_floating_point(mask.dtype())) return mask.to(dtype);
  return where(mask, -std::numeric_limits<double>::infinity(), 0.0).to(dtype);
}

/// Both masks as one bias for the scores [batch, heads, queries, keys] of `query` and `key`.
Tensor combine_masks(const AttentionArguments& arguments, const Tensor& query, const Tensor& key, bool batched) {
  const Size batch = query.size(0);
  const Size heads = query.size(1);
  const Size queries = query.size(2);
  const Size keys = key.size(2);
  const auto require_shape = [](std::string_view name, const Tensor& mask, const Sizes& sizes) {
    if (mask.sizes() == sizes) return;
    fail("{} must have shape {}, but is {}", name, describe(detail::to_shape(sizes)), describe(mask));
  };

  Tensor bias;
  if (const Tensor& mask = arguments.attn_mask; mask.defined()) {
    require_shape("attn_mask", mask, mask.dim() == 3 ? Sizes{batch * heads, queries, keys} : Sizes{queries, keys});
    bias = as_bias(mask.dim() == 3 ? mask.unflatten(0, {batch, heads}) : mask, query.dtype());
  }
  if (const Tensor& mask = arguments.key_padding_mask; mask.defined()) {
    require_shape("key_padding_mask", mask, batched ? Sizes{batch, keys} : Sizes{keys});
    const Tensor padding = as_bias(mask, query.dtype()).reshape({batch, 1, 1, keys});
    bias = bias.defined() ? bias + padding : padding;
  }
  return bias;
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options,
                                       Location where)
    : embed_dim_(embed_dim), num_heads_(num_heads), options_(options) {
  const OpScope scope("MultiheadAttention", where);
  if (embed_dim <= 0 || num_heads <= 0 || embed_dim % num_heads != 0) {
    fail("cannot split the width {} among {} heads", embed_dim, num_heads);
  }
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("the dropout must be between 0 and 1, not {}", options.dropout);
  const double xavier_bound = std::sqrt(6.0 / static_cast<double>(embed_dim + 3 * embed_dim));
  const Tensor projections = zeros({3 * embed_dim, embed_dim}, options.dtype).uniform_(-xavier_bound, xavier_bound);
  in_proj_weight = register_parameter("in_proj_weight", projections);
  in_proj_bias = register_parameter("in_proj_bias", options.bias ? zeros({3 * embed_dim}, options.dtype) : Tensor());
  out_proj = register_module("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias, .dtype = options.dtype}));
  if (options.bias) out_proj->bias.detach().zero_();
}

/// Self-attention needs only one product.
std::vector<Tensor> MultiheadAttention::project(const std::vector<Tensor>& inputs) const {
  if (inputs[0].is_same(inputs[1]) && inputs[0].is_same(inputs[2])) {
    return linear(inputs[0], in_proj_weight, in_proj_bias).chunk(3, -1);
  }
  const std::vector<Tensor> weights = in_proj_weight.chunk(3);
  const std::vector<Tensor> biases = in_proj_bias.defined() ? in_proj_bias.chunk(3) : std::vector<Tensor>(3);
  return {linear(inputs[0], weights[0], biases[0]), linear(inputs[1], weights[1], biases[1]),
          linear(inputs[2], weights[2], biases[2])};
}

/// All but the output projection, which is a child and may run the user's hooks.
std::tuple<Tensor, Tensor> MultiheadAttention::attend(const std::vector<Tensor>& inputs,
                                                      const AttentionArguments& arguments) const {
  const OpScope scope("MultiheadAttention", call_site());
  const detail::LayerScope layer;
  const bool batched = inputs[0].dim() == 3;
  const int64_t batch_axis = options_.batch_first ? 0 : 1;
  for (const Tensor& input : inputs) {
    if (input.dim() != (batched ? 3 : 2) || input.size(-1) != embed_dim_ ||
        (batched && input.size(batch_axis) != inputs[0].size(batch_axis))) {
      fail("query {}, key {} and value {} need two or three dimensions, one batch size and the width {}",
           describe(inputs[0]), describe(inputs[1]), describe(inputs[2]), embed_dim_);
    }
  }

  std::vector<Tensor> heads;  // each [batch, heads, length, width of a head]
  for (const Tensor& projected : project(inputs)) {
    const Tensor sequences = batched ? projected.transpose(0, batch_axis) : projected.unsqueeze(0);
    heads.push_back(sequences.unflatten(2, {num_heads_, embed_dim_ / num_heads_}).transpose(1, 2));
  }
  const Tensor bias = combine_masks(arguments, heads[0], heads[1], batched);
  const double p = options_.dropout > 0 && is_training() ? options_.dropout : 0;

  Tensor mixed;
  Tensor weights;
  if (arguments.need_weights) {
    std::tie(mixed, weights) =
        detail::attention_with_weights(heads[0], heads[1], heads[2], bias, p, arguments.is_causal, std::nullopt);
    if (arguments.average_attn_weights) weights = weights.mean(1);
    if (!batched) weights = weights[0];
  } else {
    mixed = scaled_dot_product_attention(heads[0], heads[1], heads[2], bias, p, arguments.is_causal);
  }
  const Tensor sequences = mixed.transpose(1, 2);
  return {(batched ? sequences.transpose(0, batch_axis) : sequences[0]).flatten(-2), weights};
}

std::tuple<Tensor, Tensor> MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                                       const AttentionArguments& arguments) {
  const auto [mixed, weights] = attend({query, key, value}, arguments);
  return {out_proj(mixed, call_site()), weights};
}

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t nhead,
                                                 const TransformerEncoderLayerOptions& options, Location where)
    : norm_first_(options.norm_first), uses_gelu_(options.activation == "gelu") {
  const OpScope scope("TransformerEncoderLayer", where);
  if (!uses_gelu_ && options.activation != "relu") {
    fail(R"(activation must be "relu" or "gelu", not "{}")", options.activation);
  }
  const MultiheadAttentionOptions attention{
      .dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first, .dtype = options.dtype};
  const LinearOptions dense{.bias = options.bias, .dtype = options.dtype};
  const LayerNormOptions norm{.eps = options.layer_norm_eps, .bias = options.bias, .dtype = options.dtype};
  self_attn = register_module("self_attn", MultiheadAttention(d_model, nhead, attention));
  linear1 = register_module("linear1", Linear(d_model, options.dim_feedforward, dense));
  dropout = register_module("dropout", Dropout(options.dropout));
  linear2 = register_module("linear2", Linear(options.dim_feedforward, d_model, dense));
  norm1 = register_module("norm1", LayerNorm(d_model, norm));
  norm2 = register_module("norm2", LayerNorm(d_model, norm));
  dropout1 = register_module("dropout1", Dropout(options.dropout));
  dropout2 = register_module("dropout2", Dropout(options.dropout));
}

Tensor TransformerEncoderLayer::forward(const Tensor& src, const EncoderArguments& arguments) {
  const Location where = call_site();
  const auto attend = [&](const Tensor& x) {
    const AttentionArguments masks{.key_padding_mask = arguments.src_key_padding_mask,
                                   .need_weights = false,
                                   .attn_mask = arguments.src_mask,
                                   .is_causal = arguments.is_causal};
    return dropout1(std::get<0>(self_attn(x, x, x, masks, where)), where);
  };
  const auto feed_forward = [&](const Tensor& x) {
    const Tensor hidden = linear1(x, where);
    const Tensor active = uses_gelu_ ? gelu(hidden, "none", where) : relu(hidden, where);
    return dropout2(linear2(dropout(active, where), where), where);
  };
  const auto residual = [&](const Tensor& x, Child<LayerNorm>& norm, const auto& block) {
    return norm_first_ ? add(x, block(norm(x, where)), where) : norm(add(x, block(x), where), where);
  };
  return residual(residual(src, norm1, attend), norm2, feed_forward);
}

}  // namespace hagane::nn
