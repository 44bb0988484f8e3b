#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

void require_attention_shapes(const Term& q, const Term& k, const Term& v) {
  const auto refuse = [&](std::string_view why) {
    fail(q.origin(), "query {}, key {} and value {} do not fit: {}", q.type(), k.type(), v.type(), why);
  };
  const auto same_batch = [&](const Term& other) {
    return std::equal(q.shape().begin(), q.shape().end() - 2, other.shape().begin());
  };
  if (k.dtype() != q.dtype() || v.dtype() != q.dtype()) refuse("their dtypes differ");
  if (q.rank() < 2 || k.rank() != q.rank() || v.rank() != q.rank()) refuse("they need the same rank, 2 or more");
  if (!same_batch(k) || !same_batch(v)) refuse("their batch sizes differ");
  if (q.size(-1) != k.size(-1)) refuse("queries and keys differ in width");
  if (k.size(-2) != v.size(-2)) refuse("keys and values differ in number");
}

/// What the forward and the backward form share. The backward form spells it out again rather than take the weights as
/// an operand: in a joint graph value numbering merges the two, and the partitioner chooses what to keep.
struct Attention {
  Term q, k, v, scale, bias;
  Term weights;  // [batch..., l, s]
  Term shift;    // the largest score of each row, which was taken off before exp
  Term total;    // of each row's exponentials

  Attention(const Terms& operands, size_t first, bool causal) {
    if (operands.size() != first + 4 && operands.size() != first + 5) {
      fail(operands[0].origin(), "takes {} or {} operands, not {}", first + 4, first + 5, operands.size());
    }
    require_attention_shapes(operands[first], operands[first + 1], operands[first + 2]);
    q = real(operands[first]);
    k = real(operands[first + 1]);
    v = real(operands[first + 2]);
    scale = cast(real(operands[first + 3]), q.dtype());
    require_shape(q.origin(), "the scale", scale.type(), {});
    if (operands.size() == first + 5) bias = cast(real(operands.back()), q.dtype());

    const Axes keys = {q.rank() - 1};
    const Term masked = scores(causal);
    const Term largest = detach(amax(masked, keys));
    shift = where(equal(largest, -kInfinity), 0, largest);
    const Term exponentials = exp(masked - shift);
    total = sum(exponentials, keys);
    weights = exponentials * (1 / where(equal(total, 0), 1, total));
  }

  Term scores(bool causal) const {
    Term scores = matmul(q, transpose(k)) * scale;
    if (bias) {
      require_shape(q.origin(), "the mask", bias.type(), scores.shape());
      scores = scores + bias;
    }
    if (!causal) return scores;
    const Term query = iota(q, scores.shape(), q.rank() - 2);
    const Term key = iota(q, scores.shape(), q.rank() - 1);
    return where(key <= query, scores, -kInfinity);
  }
};

}  // namespace

Terms attention(const Terms& operands, const Attributes& attributes) {
  const Attention parts(operands, 0, attributes[attr::kCausal]);
  const Shape rows(parts.q.shape().begin(), parts.q.shape().end() - 1);
  return {cast(matmul(parts.weights, parts.v), operands[0].dtype()), reshape(log(parts.total) + parts.shift, rows)};
}

Terms attention_backward(const Terms& operands, const Attributes& attributes) {
  const Attention parts(operands, 2, attributes[attr::kCausal]);
  const Term& out = operands[1];
  TensorType result = operands[2].type();
  result.shape.back() = parts.v.size(-1);
  require_type(out.origin(), "the output", out.type(), result);
  const Term g = gradient(operands[0], result);

  const Term dv = cast(matmul(transpose(parts.weights), g), result.dtype);
  // Softmax's derivative needs each row's sum of weights times their gradients. That equals this sum over the output,
  // which is known before the matmul and so leaves the rest to its epilogue.
  const Term expected = sum(g * widen(out), {out.rank() - 1});
  const Term dscores = parts.weights * (matmul(g, transpose(parts.v)) - expected);
  const Term dq = cast(matmul(dscores, parts.k) * parts.scale, result.dtype);
  const Term dk = cast(matmul(transpose(dscores), parts.q) * parts.scale, result.dtype);
  return {dq, dk, dv, dscores};
}

}  // namespace hagane::ir::expansion
