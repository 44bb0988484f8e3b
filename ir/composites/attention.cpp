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

/// The operands that the forward and the backward form share, in the dtype to compute in.
struct Attention {
  Term q, k, v, scale, bias;
  bool causal;

  Attention(const Terms& operands, size_t first, const Attributes& attributes) : causal(attributes[attr::kCausal]) {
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
  }

  Shape rows() const { return {q.shape().begin(), q.shape().end() - 1}; }

  /// [batch..., l, s]
  Term scores(const Term& queries) const {
    const Term scaled = matmul(queries, transpose(k)) * scale;
    if (!bias) return scaled;
    require_shape(q.origin(), "the mask", bias.type(), scaled.shape());
    return scaled + bias;
  }

  Term masked(const Term& scores) const {
    if (!causal) return scores;
    const Term query = iota(q, scores.shape(), q.rank() - 2);
    const Term key = iota(q, scores.shape(), q.rank() - 1);
    return where(key <= query, scores, -kInfinity);
  }
};

/// What to take off a row's scores before exp: `statistic`, unless all of them are minus infinity.
Term shift_by(const Term& statistic) { return where(equal(statistic, -kInfinity), 0, statistic); }

bool is_number(const Term& x, double number) {
  return x.op() == Op::Constant && x[attr::kValue] == Literal(x.dtype(), number);
}

/// What `statistic` was before any reshapes and `shift_by`.
Term unshifted(Term statistic) {
  const auto shifts = [](const Terms& x) {
    return x[0].op() == Op::Eq && x[0].operand(0).value() == x[2].value() && is_number(x[0].operand(1), -kInfinity) &&
           is_number(x[1], 0);
  };
  while (true) {
    if (statistic.op() == Op::Reshape || statistic.op() == Op::Detach) {
      statistic = statistic.operand(0);
    } else if (statistic.op() == Op::Select && shifts(statistic.operands())) {
      statistic = statistic.operand(2);
    } else {
      return statistic;
    }
  }
}

/// The weights as the forward pass has them, so that value numbering finds those. That takes a log-sum-exp which is
/// visibly log(divisor) + largest. It pays, and is done, only if they are no larger than the queries and the output.
Term forward_weights(const Attention& parts, const Term& log_sum_exp, const Shape& statistics) {
  if (!prove_le(parts.k.size(-2), parts.q.size(-1) + parts.v.size(-1))) return {};
  if (log_sum_exp.op() != Op::Add || log_sum_exp.shape() != statistics || log_sum_exp.operand(0).op() != Op::Log)
    return {};
  const Term exponentials = exp(parts.masked(parts.scores(parts.q)) - shift_by(log_sum_exp.operand(1)));
  return exponentials * (1 / log_sum_exp.operand(0).operand(0));
}

/// Behind a barrier, so that nothing of their size has to outlive the forward pass.
Term recomputed_weights(const Attention& parts, const Term& log_sum_exp) {
  return exp(parts.masked(parts.scores(parts.q.emit(Op::Barrier, {parts.q})) - shift_by(log_sum_exp)));
}

}  // namespace

Terms attention(const Terms& operands, const Attributes& attributes) {
  const Attention parts(operands, 0, attributes);
  const Axes keys = {parts.q.rank() - 1};
  const Term scores = parts.masked(parts.scores(parts.q));
  const Term largest = detach(amax(scores, keys));
  const Term exponentials = exp(scores - shift_by(largest));
  const Term total = sum(exponentials, keys);
  const Term divisor = where(equal(total, 0), 1, total);
  const Term out = matmul(exponentials * (1 / divisor), parts.v);
  return {cast(out, operands[0].dtype()), reshape(log(divisor) + largest, parts.rows())};
}

Terms attention_backward(const Terms& operands, const Attributes& attributes) {
  const Attention parts(operands, 3, attributes);
  const Term& out = operands[1];
  const Term& log_sum_exp = operands[2];
  TensorType result = operands[3].type();
  result.shape.back() = parts.v.size(-1);
  require_type(out.origin(), "the output", out.type(), result);
  require_type(out.origin(), "the log-sum-exp", log_sum_exp.type(), {parts.q.dtype(), parts.rows()});
  const Term g = gradient(operands[0], result);

  // Softmax's derivative needs each row's sum of weights times their gradients. That equals this sum over the output,
  // which is known before the matmul and so leaves the rest to its epilogue.
  const Term expected = sum(g * widen(out), {out.rank() - 1});
  Term weights = forward_weights(parts, unshifted(log_sum_exp), expected.shape());
  if (!weights) weights = recomputed_weights(parts, reshape(log_sum_exp, expected.shape()));
  const Term dv = cast(matmul(transpose(weights), g), result.dtype);
  const Term dscores = weights * (matmul(g, transpose(parts.v)) - expected);
  const Term dq = cast(matmul(dscores, parts.k) * parts.scale, result.dtype);
  const Term dk = cast(matmul(transpose(dscores), parts.q) * parts.scale, result.dtype);
  return {dq, dk, dv, dscores};
}

}  // namespace hagane::ir::expansion
