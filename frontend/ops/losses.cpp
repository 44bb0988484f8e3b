// Loss functions. On 16-bit floats they work in float32 and round once.

#include <hagane/ops.h>

#include <numeric>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;

/// A mean divides by the sum of `shares` if they are given, and otherwise by the number of losses.
Tensor reduce_losses(const Tensor& losses, std::string_view reduction, DType dtype, const Tensor& shares = {}) {
  if (reduction == "none") return cast(losses, dtype);
  if (reduction == "sum") return cast(sum(losses), dtype);
  if (reduction != "mean") fail(R"(reduction must be "mean", "sum" or "none", not "{}")", reduction);
  return cast(shares.defined() ? sum(losses) / sum(shares) : mean(losses), dtype);
}

/// Scores of shape [classes], [n, classes] or [n, classes, more...], seen as one row for each sample.
class ClassScores {
 public:
  ClassScores(const Tensor& input, const Tensor& weight) : input_(input), samples_(shape_of(input)) {
    require_floats(input);
    if (input.dim() == 0) fail("needs a dimension of classes, but the input is {}", describe(input));
    classes_ = samples_[class_axis()];
    samples_.erase(samples_.begin() + class_axis());
    if (!weight.defined()) return;
    require_same_dtype(input, weight);
    if (!same_shape(shape_of(weight), {classes_})) {
      fail("needs one weight for each of {} classes, not {}", size_hint(classes_), describe(weight));
    }
    weight_ = widen(weight);
  }

  Tensor from_labels(Op op, const Tensor& target, int64_t ignore_index, std::string_view reduction,
                     double smoothing) const {
    if (target.dtype() != DType::Int64 && target.dtype() != DType::UInt8) {
      fail("class numbers must be i64, not {}", describe(target));
    }
    if (!same_shape(shape_of(target), samples_)) {
      fail("the input {} needs a target of shape {}, not {}", describe(input_), describe(samples_), describe(target));
    }
    const Tensor scores = as_rows(input_);
    const Tensor labels = reshaped(cast(target, DType::Int64), {ir::element_count(samples_)});
    const Tensor counted = labels != ignore_index;
    Tensor losses = record_all(op, {scores, labels}, {ir::attr::kIgnoreIndex(ignore_index)}).front();
    Tensor shares = counted;
    if (weight_.defined()) {
      shares = where(counted, index_select(weight_, 0, where(counted, labels, 0)), 0);
      losses = losses * shares;
    }
    if (smoothing > 0) {
      const Tensor uniform = where(counted, -mean(weighted(log_softmax(scores, 1)), 1), 0);
      losses = losses * (1 - smoothing) + uniform * smoothing;
    }
    return reduce_losses(reshaped(losses, samples_), reduction, input_.dtype(), shares);
  }

  Tensor from_probabilities(const Tensor& target, std::string_view reduction, double smoothing) const {
    if (!same_shape(shape_of(target), shape_of(input_))) {
      fail("the target {} must hold i64 class numbers, or probabilities shaped like {}", describe(target),
           describe(input_));
    }
    Tensor wanted = as_rows(target);
    if (smoothing > 0) wanted = wanted * (1 - smoothing) + smoothing / scalar_tensor(to_size(classes_), wanted.dtype());
    const Tensor losses = -sum(weighted(log_softmax(as_rows(input_), 1) * wanted), 1);
    return reduce_losses(reshaped(losses, samples_), reduction, promote_types(input_.dtype(), target.dtype()));
  }

 private:
  int64_t class_axis() const { return input_.dim() == 1 ? 0 : 1; }

  Tensor as_rows(const Tensor& x) const {
    ir::Axes order(x.dim());
    std::iota(order.begin(), order.end(), 0);
    order.erase(order.begin() + class_axis());
    order.push_back(class_axis());
    return reshaped(permuted(widen(x), order), {ir::element_count(samples_), classes_});
  }

  Tensor weighted(const Tensor& rows) const { return weight_.defined() ? rows * weight_ : rows; }

  Tensor input_;
  Tensor weight_;
  ir::Shape samples_;
  ir::Expr classes_;
};

Tensor distance_loss(const Tensor& input, const Tensor& target, std::string_view reduction,
                     Tensor (*distance)(const Tensor&, Location)) {
  const DType dtype = result_type({input, target});
  if (!is_floating_point(dtype)) require_floats(input);
  const Tensor difference = widen(cast(input, dtype)) - widen(cast(target, dtype));
  return reduce_losses(distance(difference, Location::current()), reduction, dtype);
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                     std::string_view reduction, double label_smoothing, Location where) {
  const OpScope scope("cross_entropy", where);
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail("label_smoothing must be between 0 and 1, not {}", label_smoothing);
  }
  const ClassScores scores(autocast_operand("cross_entropy", input), autocast_operand("cross_entropy", weight));
  if (!is_floating_point(target.dtype()))
    return scores.from_labels(Op::CrossEntropy, target, ignore_index, reduction, label_smoothing);
  if (ignore_index >= 0) fail("ignore_index has no meaning for the probabilities {}", describe(target));
  return scores.from_probabilities(target, reduction, label_smoothing);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                std::string_view reduction, Location where) {
  const OpScope scope("nll_loss", where);
  const ClassScores scores(autocast_operand("nll_loss", input), autocast_operand("nll_loss", weight));
  return scores.from_labels(Op::NllLoss, target, ignore_index, reduction, 0);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, std::string_view reduction, Location where) {
  const OpScope scope("mse_loss", where);
  return distance_loss(autocast_operand("mse_loss", input), autocast_operand("mse_loss", target), reduction, square);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction, Location where) {
  const OpScope scope("l1_loss", where);
  return distance_loss(autocast_operand("l1_loss", input), autocast_operand("l1_loss", target), reduction, abs);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const Tensor& weight,
                                        std::string_view reduction, const Tensor& pos_weight, Location where) {
  const OpScope scope("binary_cross_entropy_with_logits", where);
  require_floats(input);
  require_floats(target);
  const ir::Shape shape = shape_of(input);
  if (!same_shape(shape, shape_of(target))) {
    fail("the input {} and the target {} differ in shape", describe(input), describe(target));
  }
  const Tensor x = widen(input);
  const Tensor wanted = widen(target);
  Tensor log_probability = logsigmoid(x);
  if (pos_weight.defined()) {
    log_probability = log_probability * ((broadcast_operand("pos_weight", widen(pos_weight), shape) - 1) * wanted + 1);
  }
  Tensor losses = (1 - wanted) * x - log_probability;
  if (weight.defined()) losses = losses * broadcast_operand("the weight", widen(weight), shape);
  return reduce_losses(losses, reduction, autocast_operand("binary_cross_entropy_with_logits", target).dtype());
}

}  // namespace hagane
