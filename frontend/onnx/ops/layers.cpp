// Norms and losses.

#include <hagane/image_ops.h>

#include <algorithm>

#include "frontend/onnx/operation.h"
#include "ir/term.h"

namespace hagane::onnx {
namespace {

double epsilon_of(const Operation& op) { return op.real("epsilon", 1e-5); }

Tensors batch_normalization(const Operation& op) {
  const Tensor& x = op[0];
  if (x.dim() == 1) fail("an input of one dimension is not supported");
  if (!op.flag("training_mode")) return {batch_norm(x, op[3], op[4], op[1], op[2], false, 0, epsilon_of(op))};
  Axes axes = ir::axis_range(1, op.of_rank(0, 2, ir::kMaxRank).dim());
  axes[0] = 0;
  const double momentum = op.real("momentum", 0.9);
  const auto moved = [&](const Tensor& running, const Tensor& observed) {
    return cast(running * momentum + observed * (1 - momentum), running.dtype());
  };
  return {batch_norm(x, {}, {}, op[1], op[2], true, 0, epsilon_of(op)), moved(op[3], mean(widen(x), axes)),
          moved(op[4], var(widen(x), axes, 0))};
}

Tensor group_normalization(const Operation& op) {
  const int64_t groups = op.positive("num_groups");
  // Before opset 21, there is one scale and one bias for each group.
  const auto per_channel = [&](const Tensor& values) {
    return repeated(values, 0, op.opset() < 21 ? guarded(size_of(op[0], 1)) / groups : 1);
  };
  return group_norm(op[0], groups, per_channel(op.of_rank(1, 1)), per_channel(op.of_rank(2, 1)), epsilon_of(op));
}

/// The operands of a norm over the last axes. ONNX lets its scale and bias vary along the others too, and then they
/// are applied after it.
struct RowNorm {
  const Operation& op;
  int64_t axis = op.axis(-1, op[0].dim());
  Shape row = subshape(shape_of(op[0]), axis, op[0].dim());
  bool is_plain = op[1].dim() <= std::ssize(row) && (!op.has_input(2) || op[2].dim() <= std::ssize(row));

  Tensor operand(size_t index, double absent) const {
    if (is_plain && op.has_input(index)) return broadcast_operand("a scale or a bias", op[index], row);
    return scalar_tensor(absent, op[0].dtype(), row);
  }
  ir::Attributes settings() const { return {attr::kAxis(axis), attr::kEpsilon(epsilon_of(op))}; }
  Tensor finish(const Tensor& y) const { return is_plain ? y : op.has_input(2) ? y * op[1] + op[2] : y * op[1]; }
};

Tensors layer_normalization(const Operation& op) {
  const RowNorm norm = {op};
  const Tensors results =
      record_all(Op::LayerNorm, {op[0], norm.operand(1, 1), norm.operand(2, -0.0)}, norm.settings());
  const DType stash = op.dtype("stash_type", DType::Float32);
  return {norm.finish(results[0]), cast(results[1], stash), cast(results[2], stash)};
}

Tensor rms_normalization(const Operation& op) {
  const RowNorm norm = {op};
  return cast(norm.finish(record(Op::RmsNorm, {op[0], norm.operand(1, 1)}, norm.settings())), op[1].dtype());
}

Tensor mean_variance_normalization(const Operation& op) {
  const Tensor x = widen(op[0]);
  const Axes axes = op.integers("axes", {0, 2, 3});
  return cast((x - mean(x, axes, true)) / (sqrt(var(x, axes, 0, true)) + op.real("epsilon", 1e-9)), op[0].dtype());
}

// Scaling by the greatest element first keeps the squares from overflowing.
Tensor lp_normalization(const Operation& op) {
  const int64_t axis = op.axis(-1, op[0].dim());
  const auto nonzero_or_one = [](const Tensor& x) { return where(x == 0, 1, x); };
  const Tensor greatest = reduced(Op::Amax, abs(widen(op[0])), {axis}).detach();
  const Tensor x = widen(op[0]) / where(isfinite(greatest), nonzero_or_one(greatest), 1);
  return cast(x / nonzero_or_one(norm(x, op.positive("p", 2), axis, true)), op[0].dtype());
}

Tensor local_response_normalization(const Operation& op) {
  const Tensor x = widen(op.of_rank(0, 2, ir::kMaxRank));
  const int64_t size = op.positive("size");
  const int64_t channels = guarded(size_of(x, 1));
  const int64_t before = std::min((size - 1) / 2, channels);
  const int64_t after = std::min(size / 2, channels);
  // With the channels last, as convolutions keep them.
  const Tensor image = with_axis_at(x, 1, -1);
  const int64_t last = x.dim() - 1;
  const Tensor squares = padded(image * image, last, before, after, filled({x.dtype(), 0}));
  Tensor total = sliced(squares, last, 0, channels);
  for (int64_t i = 1, last_tap = op.unrolled_steps(before + after, 2); i <= last_tap; ++i)
    total = total + sliced(squares, last, i, channels);
  const Tensor base = op.real("bias", 1) + op.real("alpha", 1e-4) / static_cast<double>(size) * total;
  const double beta = op.real("beta", 0.75);
  const Tensor divisor = beta == 0.75 ? sqrt(base) * sqrt(sqrt(base)) : pow(base, beta);
  return cast(with_axis_at(image / divisor, -1, 1), op[0].dtype());
}

Tensor class_loss(const Operation& op, const Tensor& logarithms) {
  const Tensor weight = op.has_input(2) ? widen(op[2]) : Tensor();
  return cast(nll_loss(logarithms, cast(op[1], DType::Int64), weight, op.integer("ignore_index", INT32_MIN),
                       op.choice("reduction", {"mean", "sum", "none"})),
              op[0].dtype());
}

Tensors softmax_cross_entropy(const Operation& op) {
  const Tensor logarithms = log_probabilities(widen(op.of_rank(0, 2, ir::kMaxRank)), 1);
  return {class_loss(op, logarithms), cast(logarithms, op[0].dtype())};
}

}  // namespace

Importers layer_ops() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization",
       [](const Operation& op) { return group_norm(op[0], guarded(size_of(op[0], 1)), op[1], op[2], epsilon_of(op)); }},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"NegativeLogLikelihoodLoss", [](const Operation& op) { return class_loss(op, widen(op[0])); }},
      {"RMSNormalization", rms_normalization},
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
  };
}

}  // namespace hagane::onnx
