#include "frontend/ops/attention.h"

#include <hagane/ops.h>

#include <limits>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The operands of the attention node: checked, with one batch shape, and with the mask as a bias.
struct AttentionOperands {
  Tensor query, key, value, scale, bias;

  AttentionOperands(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                    const std::optional<Scalar>& given_scale) {
    const ir::Shape batch = common_batch(q, k, v);
    const auto batched = [&](const Tensor& x) {
      return broadcast_to(x, joined(batch, subshape(shape_of(x), -2, x.dim())));
    };
    query = batched(q);
    key = batched(k);
    value = batched(v);

    const DType wide = ir::compute_dtype(q.dtype());
    scale =
        given_scale ? scalar_tensor(*given_scale, wide) : cast(rsqrt(scalar_tensor(q.size(-1), DType::Float64)), wide);
    if (!mask.defined()) return;
    if (mask.dtype() != DType::Bool && mask.dtype() != DType::Float32) require_same_dtype(q, mask);
    const ir::Shape scores = joined(batch, {to_expr(q.size(-2)), to_expr(k.size(-2))});
    bias = broadcast_operand("the mask", mask, scores);
    if (mask.dtype() == DType::Bool) bias = where(bias, 0.0, -kInfinity);
  }

  static ir::Shape common_batch(const Tensor& q, const Tensor& k, const Tensor& v) {
    const auto refuse = [&](std::string_view why) {
      fail("query {}, key {} and value {} do not fit: {}", describe(q), describe(k), describe(v), why);
    };
    require_floats(q);
    if (k.dtype() != q.dtype() || v.dtype() != q.dtype()) refuse("their dtypes differ");
    if (q.dim() < 2 || k.dim() < 2 || v.dim() < 2) refuse("each needs two or more dimensions");
    if (q.size(-1) != k.size(-1)) refuse("queries and keys differ in width");
    if (k.size(-2) != v.size(-2)) refuse("keys and values differ in number");
    std::optional<ir::Shape> batch = broadcast_shapes(subshape(shape_of(q), 0, -2), subshape(shape_of(k), 0, -2));
    if (batch) batch = broadcast_shapes(*batch, subshape(shape_of(v), 0, -2));
    if (!batch) refuse("their batch sizes do not broadcast");
    return *batch;
  }
};

}  // namespace

std::tuple<Tensor, Tensor> detail::attention_with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                                                          const Tensor& mask, double dropout_p, bool is_causal,
                                                          const std::optional<Scalar>& scale) {
  const ScopedValue unmixed(context().autocast, {});
  const AttentionOperands operands(query, key, value, mask, scale);
  Tensor scores = matmul(widen(operands.query), transposed(widen(operands.key))) * operands.scale;
  if (mask.defined()) scores = scores + cast(operands.bias, scores.dtype());
  if (is_causal) {
    const ir::Shape matrix = subshape(shape_of(scores), -2, scores.dim());
    scores = masked_fill(scores, iota(matrix, 1) > iota(matrix, 0), -kInfinity);
  }
  // A query that sees no key gets zeros, where softmax alone would give NaN.
  const Tensor blind = mask.defined() ? all(scores == -kInfinity, -1, true) : scalar_tensor(false, DType::Bool);
  const Tensor weights = dropout(masked_fill(softmax(masked_fill(scores, blind, 0), -1), blind, 0), dropout_p);
  return {cast(matmul(weights, widen(operands.value)), query.dtype()), cast(weights, query.dtype())};
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, double dropout_p, bool is_causal,
                                    const std::optional<Scalar>& scale, Location where) {
  const OpScope scope("scaled_dot_product_attention", where);
  const auto narrowed = [](const Tensor& operand) { return autocast_operand("scaled_dot_product_attention", operand); };
  const auto [q, k, v, mask] = std::array{narrowed(query), narrowed(key), narrowed(value), narrowed(attn_mask)};
  if (dropout_p != 0) return std::get<0>(attention_with_weights(q, k, v, mask, dropout_p, is_causal, scale));
  const AttentionOperands checked(q, k, v, mask, scale);
  std::vector<Tensor> operands = {checked.query, checked.key, checked.value, checked.scale};
  if (attn_mask.defined()) operands.push_back(checked.bias);
  return record_all(ir::Op::Attention, operands, {ir::attr::kCausal(is_causal)}).front();
}

}  // namespace hagane
