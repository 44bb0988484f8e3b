// Reductions, scans and sorting.

#include <algorithm>
#include <ranges>

#include "frontend/onnx/operation.h"
#include "ir/term.h"

namespace hagane::onnx {
namespace {

using Reducer = Tensor (*)(const Tensor&, const Axes&);

template <Op kOp>
Tensor plain(const Tensor& x, const Axes& axes) {
  return reduced(kOp, x, axes);
}

Tensor as_real(const Tensor& x) { return is_floating_point(x.dtype()) ? x : cast(x, DType::Float64); }

Tensor average(const Tensor& x, const Axes& axes) { return reduced(Op::Mean, as_real(x), axes); }
Tensor sum_of_magnitudes(const Tensor& x, const Axes& axes) { return reduced(Op::Sum, abs(x), axes); }
Tensor sum_of_squares(const Tensor& x, const Axes& axes) { return reduced(Op::Sum, x * x, axes); }
Tensor length(const Tensor& x, const Axes& axes) { return axes.empty() ? abs(x) : norm(as_real(x), 2, axes, true); }
Tensor log_of_sum(const Tensor& x, const Axes& axes) { return log(reduced(Op::Sum, as_real(x), axes)); }
Tensor log_sum_exp(const Tensor& x, const Axes& axes) { return reduced(Op::LogSumExp, as_real(x), axes); }

Tensor without_kept_axes(const Operation& op, const Tensor& x, const Axes& axes) {
  if (op.flag("keepdims", true)) return x;
  Shape shape = shape_of(x);
  for (const int64_t axis : axes | std::views::reverse) shape.erase(shape.begin() + axis);
  return reshaped(x, shape);
}

template <Reducer kReduce>
Tensor reduction(const Operation& op) {
  const Tensor& x = op[0];
  Axes axes = to_axis_list(op.list("axes", 1).value_or(Shape()), x.dim());
  if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = ir::axis_range(0, x.dim());
  std::ranges::sort(axes);
  return without_kept_axes(op, cast(kReduce(widen(x), axes), x.dtype()), axes);
}

template <Reducer kReduce>
Tensor global_pool(const Operation& op) {
  return kReduce(op[0], ir::axis_range(2, op.of_rank(0, 2, ir::kMaxRank).dim()));
}

Tensor global_norm(const Operation& op) {
  return norm(op[0], op.positive("p", 2), ir::axis_range(2, op.of_rank(0, 3, ir::kMaxRank).dim()), true);
}

template <Op kOp>
Tensor position_of_extreme(const Operation& op) {
  const int64_t axis = op.axis(0, op[0].dim());
  const Tensor position = op.flag("select_last_index")
                              ? number(size_of(op[0], axis) - 1) - reduced(kOp, flip(op[0], axis), {axis})
                              : reduced(kOp, op[0], {axis});
  return without_kept_axes(op, position, {axis});
}

template <Op kOp>
Tensor running(const Operation& op) {
  const int64_t axis = to_axis(known_integers(op.scalar(1))[0], op[0].dim());
  const auto in_order = [&](const Tensor& x) { return op.flag("reverse") ? flip(x, axis) : x; };
  Tensor x = in_order(op[0]);
  if (op.flag("exclusive")) x = padded(x, axis, 1, -1, filled({x.dtype(), kOp == Op::CumSum ? 0 : 1}));
  return in_order(record(kOp, {x}, {attr::kAxis(axis)}));
}

Tensors greatest(const Operation& op) {
  const Expr count = op.has_input(1) ? known_sizes(op.scalar(1))[0] : op.integer("k");
  const auto [values, indices] = topk(op[0], to_size(count), op.axis(-1, op[0].dim()), op.flag("largest", true));
  return {values, indices};
}

Tensor hardmax(const Tensor& x, int64_t axis) {
  return cast(iota(shape_of(x), axis) == reduced(Op::Argmax, x, {axis}), x.dtype());
}

Tensor probabilities(const Tensor& x, int64_t axis) { return softmax(x, axis); }

/// Before opset 13, a row is all the axes from `axis` on.
template <Tensor (*kFunction)(const Tensor&, int64_t)>
Tensor over_rows(const Operation& op) {
  const Tensor& x = op[0];
  const int64_t axis = op.axis(op.opset() < 13 ? 1 : -1, x.dim());
  if (op.opset() >= 13 || axis == x.dim() - 1) return kFunction(x, axis);
  const Shape shape = shape_of(x);
  const Shape rows = joined(subshape(shape, 0, axis), {ir::element_count(subshape(shape, axis, x.dim()))});
  return reshaped(kFunction(reshaped(x, rows), axis), shape);
}

}  // namespace

Importers reduction_ops() {
  return {
      {"ArgMax", position_of_extreme<Op::Argmax>},
      {"ArgMin", position_of_extreme<Op::Argmin>},
      {"CumProd", running<Op::CumProd>, {1}},
      {"CumSum", running<Op::CumSum>, {1}},
      {"GlobalAveragePool", global_pool<average>},
      {"GlobalLpPool", global_norm},
      {"GlobalMaxPool", global_pool<plain<Op::Amax>>},
      {"Hardmax", over_rows<hardmax>},
      {"LogCumSumExp", [](const Operation& op) { return logcumsumexp(op[0], op.axis(0, op[0].dim())); }},
      {"LogSoftmax", over_rows<log_probabilities>},
      {"ReduceL1", reduction<sum_of_magnitudes>, {1}},
      {"ReduceL2", reduction<length>, {1}},
      {"ReduceLogSum", reduction<log_of_sum>, {1}},
      {"ReduceLogSumExp", reduction<log_sum_exp>, {1}},
      {"ReduceMax", reduction<plain<Op::Amax>>, {1}},
      {"ReduceMean", reduction<average>, {1}},
      {"ReduceMin", reduction<plain<Op::Amin>>, {1}},
      {"ReduceProd", reduction<plain<Op::Prod>>, {1}},
      {"ReduceSum", reduction<plain<Op::Sum>>, {1}},
      {"ReduceSumSquare", reduction<sum_of_squares>, {1}},
      {"Softmax", over_rows<probabilities>},
      {"TopK", greatest, {1}},
  };
}

}  // namespace hagane::onnx
