// Attention, and what transformers have around it.

#include <cmath>
#include <limits>

#include "frontend/onnx/operation.h"

namespace hagane::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// [batch, length, heads * width] to [batch, heads, length, width].
Tensor split_heads(const Tensor& x, int64_t heads) {
  if (x.dim() != 3) fail("needs inputs of three dimensions, not {}", describe(x));
  const Shape shape = shape_of(x);
  return permuted(with_shape(x, {shape[0], shape[1], heads, ir::floor_div(shape[2], heads)}), {0, 2, 1, 3});
}

Tensor join_heads(const Tensor& x) {
  const Shape shape = shape_of(x);
  return reshaped(permuted(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

/// Each head of `x` for a group of neighbours among `heads`.
Tensor shared_among(const Tensor& x, const Expr& heads) {
  const int64_t own = guarded(size_of(x, 1));
  if (own == 0 || guarded(heads) % own != 0) fail("cannot share {} heads among {}", own, guarded(heads));
  return repeated(x, 1, guarded(heads) / own);
}

/// What is added to the scores, or nothing. `causal` is whether that has to hide the later keys too.
Tensor attention_bias(const Operation& op, const Expr& queries, const Expr& keys, bool causal) {
  const DType dtype = op[0].dtype();
  const Tensor hidden = scalar_tensor(-kInfinity, dtype);
  Tensor bias;
  const auto show_only = [&](const Tensor& seen) {
    bias = where(seen, bias.defined() ? bias : filled({dtype, 0}), hidden);
  };
  if (op.has_input(3)) {
    const Tensor& mask = op.of_rank(3, 1, 4);
    if (mask.dtype() == DType::Bool) show_only(mask);
    if (mask.dtype() != DType::Bool) bias = cast(mask, dtype);
    bias = padded(bias, mask.dim() - 1, 0, keys - size_of(mask, -1), hidden);
  }
  const Tensor lengths = op.has_input(6) ? along_axis(op[6], 0, 4) : Tensor();
  const Tensor earlier = op.has_input(4)     ? number(size_of(op[4], 2))
                         : lengths.defined() ? lengths - number(queries)
                                             : number(0);
  const Tensor age = iota({queries, keys}, 0) + earlier - iota({queries, keys}, 1);
  if (causal) show_only(age >= 0);
  if (const int64_t left = op.integer("left_window_size", -1); left >= 0) show_only(age <= left);
  if (const int64_t right = op.integer("right_window_size", -1); right >= 0) show_only(-age <= right);
  if (lengths.defined()) show_only(iota({keys}, 0) < lengths);
  return bias;
}

/// The output, and the scores at the stage that the node asks for. Each stage rounds to the dtype.
std::pair<Tensor, Tensor> attend_in_stages(const Operation& op, const Tensor& query, const Tensor& key,
                                           const Tensor& value, const Tensor& bias, double scale) {
  const Tensor root = scalar_tensor(std::sqrt(scale), query.dtype());
  const Tensor products = matmul(query * root, transposed(key * root));
  const double cap = op.real("softcap", 0);
  const Tensor capped = cap > 0 ? tanh(products / cap) * cap : products;
  const Tensor biased = bias.defined() ? capped + bias : capped;
  const Tensor blind = all(biased == -kInfinity, -1, true);
  const DType precision = op.dtype("softmax_precision", query.dtype());
  const Tensor weights = cast(where(blind, 0, softmax(where(blind, 0, biased), -1, precision)), query.dtype());
  const int64_t stage = op.integer("qk_matmul_output_mode", 0);
  return {matmul(weights, value), stage == 0 ? products : stage == 1 ? capped : stage == 2 ? biased : weights};
}

Tensors attention(const Operation& op) {
  const bool is_packed = op.of_rank(0, 3, 4).dim() == 3;
  const auto heads = [&](size_t input, std::string_view count) {
    return is_packed ? split_heads(op[input], op.positive(count)) : op.of_rank(input, 4);
  };
  const Tensor query = heads(0, "q_num_heads");
  const auto with_past = [&](size_t input, size_t past) {
    const Tensor recent = heads(input, "kv_num_heads");
    return op.has_input(past) ? cat({op[past], recent}, 2) : recent;
  };
  const Tensor keys = with_past(1, 4);
  const Tensor values = with_past(2, 5);
  const Tensor key = shared_among(keys, size_of(query, 1));
  const Tensor value = cast(shared_among(values, size_of(query, 1)), query.dtype());

  const double scale = op.find("scale") ? op.real("scale") : 1 / std::sqrt(guarded(size_of(query, 3)));
  const bool is_staged = op.wants(3) || op.real("softcap", 0) > 0 || op.integer("softmax_precision", 1) != 1;
  const bool is_plainly_causal = op.flag("is_causal") && !is_staged && !op.has_input(4) && !op.has_input(6);
  const Tensor bias =
      attention_bias(op, size_of(query, 2), size_of(key, 2), op.flag("is_causal") && !is_plainly_causal);
  const auto [y, scores] =
      is_staged
          ? attend_in_stages(op, query, key, value, bias, scale)
          : std::pair(scaled_dot_product_attention(query, key, value, bias, 0, is_plainly_causal, scale), Tensor());
  return {is_packed ? join_heads(y) : y, keys, values, scores};
}

Tensor rotary_embedding(const Operation& op) {
  const bool is_packed = op.of_rank(0, 3, 4).dim() == 3;
  const Tensor x = is_packed ? split_heads(op[0], op.positive("num_heads")) : op[0];
  const Expr width = size_of(x, 3);
  const int64_t given = op.integer("rotary_embedding_dim", 0);
  const Expr pairs = ir::floor_div(given != 0 ? given : width, 2);
  const auto table = [&](size_t input) {
    return with_axis(op.has_input(3) ? taken(op.of_rank(input, 2), 0, op[3]) : op[input], 1);
  };
  const Tensor cosine = table(1);
  const Tensor sine = table(2);

  const int64_t axis = op.flag("interleaved") ? 4 : 3;
  const Tensor turned = part_of(x, 3, 0, 2 * pairs);
  const Shape outer = subshape(shape_of(x), 0, 3);
  const Tensor paired = reshaped(turned, joined(outer, axis == 4 ? Shape{pairs, 2} : Shape{2, pairs}));
  const Tensor a = element_of(paired, axis, 0);
  const Tensor b = element_of(paired, axis, 1);
  Tensor y = with_shape(stack({cosine * a - sine * b, sine * a + cosine * b}, axis), shape_of(turned));
  if (!same_size(2 * pairs, width)) y = cat({y, part_of(x, 3, 2 * pairs, width - 2 * pairs)}, 3);
  return is_packed ? join_heads(y) : y;
}

// The state is [batch, heads, key width, value width]. The steps are unrolled.
Tensors linear_attention(const Operation& op) {
  const std::string_view rule = op.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t key_heads = op.positive("kv_num_heads");
  const int64_t heads = op.integer("v_num_heads", 0) != 0 ? op.positive("v_num_heads") : key_heads;
  const int64_t query_heads = std::max(op.positive("q_num_heads"), heads);
  const Tensor queries = shared_among(split_heads(widen(op[0]), op.positive("q_num_heads")), query_heads);
  const Tensor keys = shared_among(split_heads(widen(op[1]), key_heads), heads);
  const Tensor values = split_heads(widen(op[2]), heads);
  const Tensor decays = rule.starts_with("gated") ? exp(split_heads(widen(op[4]), heads)) : Tensor();
  const Tensor rates = rule.ends_with("delta") ? split_heads(widen(op[5]), guarded(size_of(op[5], -1))) : Tensor();
  const double given = op.real("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(guarded(size_of(keys, 3)));

  const DType state_dtype = op.has_input(3) ? op[3].dtype() : op[0].dtype();
  const Shape shape = {size_of(keys, 0), heads, size_of(keys, 3), size_of(values, 3)};
  Tensor state = op.has_input(3) ? widen(op.of_rank(3, 4)) : filled({keys.dtype(), 0}, shape);
  Tensors outputs = {filled({keys.dtype(), 0}, {shape[0], query_heads, 0, shape[3]})};
  Tensors states = {filled({keys.dtype(), 0}, {shape[0], 0, heads, shape[2], shape[3]})};
  for (int64_t step = 0, count = op.unrolled_steps(size_of(keys, 2)); step < count; ++step) {
    const auto row = [&](const Tensor& x) { return part_of(x, 2, step, 1); };
    if (decays.defined()) state = state * transposed(row(decays));
    const Tensor written = rates.defined() ? row(rates) * (row(values) - matmul(row(keys), state)) : row(values);
    state = state + transposed(row(keys)) * written;
    states.push_back(with_axis(state, 1));
    outputs.push_back(matmul(row(queries), shared_among(state, query_heads)) * scale);
  }
  return {cast(join_heads(cat(outputs, 2)), op[0].dtype()), cast(state, state_dtype),
          cast(cat(states, 1), state_dtype)};
}

}  // namespace

Importers attention_ops() {
  return {
      {"Attention", attention},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace hagane::onnx
