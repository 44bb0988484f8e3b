// Softmax, its logarithms and the losses built on them. All subtract the largest element first so that exp cannot
// overflow. Their values do not depend on what is subtracted, so it is detached.

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

/// The class that each row of `scores` should have, as a column.
struct Labels {
  Term ignored;
  Term index;  // 0 where ignored

  Labels(const Term& scores, const Term& target, const Attributes& attributes) {
    if (scores.rank() != 2) fail(scores.origin(), "needs scores of shape [rows, classes], not {}", scores.type());
    require_type(scores.origin(), "the target", target.type(), {DType::Int64, {scores.size(0)}});
    const Term column = reshape(target, {scores.size(0), 1});
    ignored = equal(column, constant(column, {DType::Int64, attributes[attr::kIgnoreIndex]}, column.shape()));
    index = where(ignored, 0, column);
  }

  Term pick(const Term& scores) const {
    return scores.emit(Op::Gather, {scores, index}, {attr::kAxes({1}), attr::kWrap(false)});
  }
};

}  // namespace

Terms logsumexp(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const Axes& axes = attributes[attr::kAxes];
  const Term largest = detach(amax(x, axes));
  const Term shift = where(equal(abs(largest), kInfinity), 0, largest);
  return {cast(log(sum(exp(x - shift), axes)) + shift, operands[0].dtype())};
}

Terms softmax(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const Axes axes = {attributes[attr::kAxis]};
  const Term weights = exp(x - detach(amax(x, axes)));
  return {cast(weights * (1 / sum(weights, axes)), operands[0].dtype())};
}

Terms softmax_backward(const Terms& operands, const Attributes& attributes) {
  const Term g = gradient(operands[0], operands[1].type());
  const Term y = real(operands[1]);
  return {cast(y * (g - sum(g * y, {attributes[attr::kAxis]})), operands[1].dtype())};
}

Terms log_softmax(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const Axes axes = {attributes[attr::kAxis]};
  const Term shifted = x - detach(amax(x, axes));
  return {cast(shifted - log(sum(exp(shifted), axes)), operands[0].dtype())};
}

Terms log_softmax_backward(const Terms& operands, const Attributes& attributes) {
  const Term g = gradient(operands[0], operands[1].type());
  const Term total = sum(g, {attributes[attr::kAxis]});
  return {cast(g - exp(real(operands[1])) * total, operands[1].dtype())};
}

Terms nll_loss(const Terms& operands, const Attributes& attributes) {
  const Term& scores = operands[0];
  require_floats(scores.origin(), scores.type());
  const Labels labels(scores, operands[1], attributes);
  return {reshape(where(labels.ignored, 0, -labels.pick(scores)), operands[1].shape())};
}

Terms cross_entropy(const Terms& operands, const Attributes& attributes) {
  const Term& logits = operands[0];
  const Shape& rows = operands[1].shape();
  const Labels labels(logits, operands[1], attributes);
  const Term x = real(logits);
  const Term largest = detach(amax(x, {1}));
  const Term log_total = log(sum(exp(x - largest), {1}));
  const Term loss = where(labels.ignored, 0, log_total - (widen(labels.pick(logits)) - largest));
  return {reshape(cast(loss, logits.dtype()), rows), reshape(log_total + largest, rows)};
}

Terms cross_entropy_backward(const Terms& operands, const Attributes& attributes) {
  const Term& logits = operands[1];
  const Term& log_sum_exp = operands[3];
  const Labels labels(logits, operands[2], attributes);
  const Shape& column = labels.index.shape();
  const Term x = real(logits);
  require_type(x.origin(), "the log-sum-exp", log_sum_exp.type(), {x.dtype(), operands[2].shape()});
  const Term g =
      where(labels.ignored, 0, reshape(gradient(operands[0], {logits.dtype(), operands[2].shape()}), column));

  // Picking from the class numbers gives the label back, checked: a training step need not compute its loss.
  const Term classes = iota(x, x.shape(), 1);
  const Term hit = cast(equal(classes, labels.pick(classes)), x.dtype());
  return {cast((exp(x - reshape(log_sum_exp, column)) - hit) * g, logits.dtype())};
}

}  // namespace hagane::ir::expansion
