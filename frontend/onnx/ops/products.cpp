// Matrix products, of floats and of quantised integers.

#include <algorithm>
#include <set>

#include "frontend/onnx/ops/quantized.h"

namespace hagane::onnx {
namespace {

Tensor integer_matmul(const Quantized& left, const Quantized& right) {
  return IntegerProduct{
      [](const Tensor& bytes, const Tensor& /*zero_point*/, const Tensor& b) {
        return matmul(cast(bytes, DType::Int32), b);
      },
      [&](const Tensor& b) { return sum(b, b.dim() > 1 ? -2 : 0, b.dim() > 1 && left.levels.dim() > 1, DType::Int32); }}
      .sums(left, right);
}

Tensor dequantized_matmul(const Quantized& left, const Quantized& right) {
  return cast(integer_matmul(left, right), DType::Float32) * (widen(left.scale) * widen(right.scale));
}

/// Of the first two inputs, which stay integers if both have just been dequantised.
Tensor product(const Operation& op, bool transposes_left, bool transposes_right) {
  const auto turned = [](const Tensor& x, bool turns) { return turns && x.dim() > 1 ? transposed(x) : x; };
  const Quantized* left = op.quantized(0);
  const Quantized* right = op.quantized(1);
  if (!is_bytes_along(left, {}) || !is_bytes_along(right, transposes_right ? -2 : -1))
    return matmul(turned(widen(op[0]), transposes_left), turned(widen(op[1]), transposes_right));
  const auto factor = [&](const Quantized& x, bool turns) {
    return Quantized{turned(x.levels, turns), turned(x.scale, turns), turned(x.zero_point, turns)};
  };
  return dequantized_matmul(factor(*left, transposes_left), factor(*right, transposes_right));
}

Tensor gemm(const Operation& op) {
  const auto scaled = [&](const Tensor& x, std::string_view name) {
    const double factor = op.real(name, 1);
    return factor == 1 ? x : (is_floating_point(x.dtype()) ? x : cast(x, DType::Float64)) * factor;
  };
  op.of_rank(1, 2);
  Tensor y = scaled(product(op, op.flag("transA"), op.flag("transB")), "alpha");
  if (op.has_input(2) && op.real("beta", 1) != 0)
    y = y + broadcast_operand("C", scaled(widen(op[2]), "beta"), shape_of(y));
  return cast(y, op[0].dtype());
}

Tensor matmul_integer(const Operation& op) {
  return integer_matmul(with_parameters(op[0], {}, op.optional(2), -2), with_parameters(op[1], {}, op.optional(3), -1));
}

Tensor quantized_matmul(const Operation& op) {
  const Tensor y =
      dequantized_matmul(with_parameters(op[0], op[1], op[2], -2), with_parameters(op[3], op[4], op[5], -1));
  return quantize(y, widen(op.scalar(6)), op.scalar(7));
}

Tensor grouped_matmul(const Operation& op) {
  const Tensor& groups = op.of_rank(2, 2);
  const Tensor weights = taken(widen(op.flag("transB") ? transposed(op.of_rank(1, 3)) : op.of_rank(1, 3)), 0, groups);
  const Tensor y = element_of(matmul(with_axis(with_axis(widen(op.of_rank(0, 2)), 1), 1), weights), 2, 0);
  return cast(op.has_input(3) ? y + taken(widen(op[3]), 0, groups) : y, op[0].dtype());
}

// Einsum. A label is a letter's code, or for the axes of an ellipsis their distance from its end, made negative.

constexpr size_t kLongestEquation = 4096;

struct Labelled {
  Tensor tensor;
  Axes labels;

  bool has(int64_t label) const { return std::ranges::count(labels, label) > 0; }
  int64_t axis_of(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Shape sizes(const Axes& chosen) const {
    Shape shape;
    for (const int64_t label : chosen) shape.push_back(size_of(tensor, axis_of(label)));
    return shape;
  }

  Tensor in_order(const Axes& order) const {
    Axes axes;
    for (const int64_t label : order) axes.push_back(axis_of(label));
    return permuted(tensor, axes);
  }

  void take_diagonals() {
    for (int64_t axis = 0; axis < std::ssize(labels); ++axis) {
      const int64_t label = labels[axis];
      const int64_t first = axis_of(label);
      if (first == axis) continue;
      if (tensor.size(first) != tensor.size(axis)) fail("{} has no square diagonal there", describe(tensor));
      tensor = tensor.diagonal(0, first, axis);
      labels.erase(labels.begin() + axis);
      labels.erase(labels.begin() + first);
      labels.push_back(label);
      axis = 0;
    }
  }

  void sum_all_but(const std::multiset<int64_t>& needed) {
    for (int64_t axis = std::ssize(labels) - 1; axis >= 0; --axis) {
      if (needed.contains(labels[axis])) continue;
      tensor = sum(tensor, axis, false, tensor.dtype());
      labels.erase(labels.begin() + axis);
    }
  }
};

/// `ellipsis` gets the number of letters, and gives the number of axes that one stands for.
Axes parse_labels(std::string_view term, const std::function<int64_t(int64_t)>& ellipsis) {
  Axes labels;
  const size_t dots = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t left = ellipsis(std::ssize(term) - 3); left > 0; --left) labels.push_back(-left);
      i += 2;
    } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
      labels.push_back(term[i]);
    } else {
      fail("the term {} is not letters with at most one ellipsis", quote(term));
    }
  }
  return labels;
}

Labelled contract(const Labelled& a, const Labelled& b, const std::multiset<int64_t>& needed) {
  Axes batch, rows, depth, columns;
  for (const int64_t label : a.labels) (!b.has(label) ? rows : needed.contains(label) ? batch : depth).push_back(label);
  std::ranges::copy_if(b.labels, std::back_inserter(columns), [&](int64_t label) { return !a.has(label); });
  const auto chain = [](Axes all, const Axes& second, const Axes& third) {
    all.insert(all.end(), second.begin(), second.end());
    all.insert(all.end(), third.begin(), third.end());
    return all;
  };
  const auto matrices = [&](const Labelled& x, const Axes& down, const Axes& across) {
    const Shape matrix = {ir::element_count(x.sizes(down)), ir::element_count(x.sizes(across))};
    return reshaped(x.in_order(chain(batch, down, across)), joined(x.sizes(batch), matrix));
  };
  const Tensor y = matmul(matrices(a, rows, depth), matrices(b, depth, columns));
  const Shape shape = joined(subshape(shape_of(y), 0, -2), joined(a.sizes(rows), b.sizes(columns)));
  return {reshaped(y, shape), chain(batch, rows, columns)};
}

Tensor einsum(const Operation& op) {
  const Attribute* given = op.find("equation");
  if (given == nullptr || given->texts.size() != 1) fail("needs the attribute equation");
  std::string equation = given->texts[0];
  if (equation.size() > kLongestEquation) fail("the equation has more than {} characters", kLongestEquation);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Labelled> operands;
  std::multiset<int64_t> needed;
  for (size_t start = 0; start <= std::min(arrow, equation.size());) {
    const size_t end = std::min({equation.find(',', start), arrow, equation.size()});
    const Tensor& x = op[operands.size()];
    const std::string term = equation.substr(start, end - start);
    operands.push_back({widen(x), parse_labels(term, [&](int64_t letters) { return x.dim() - letters; })});
    const Axes& labels = operands.back().labels;
    if (std::ssize(labels) != x.dim()) fail("the term {} does not suit {}", quote(term), describe(x));
    needed.insert(labels.begin(), labels.end());
    start = end + 1;
  }
  if (operands.size() != op.inputs().size()) fail("{} does not have {} terms", quote(equation), op.inputs().size());

  Axes output;
  if (arrow != std::string::npos) {
    output = parse_labels(equation.substr(arrow + 2), [&](int64_t) { return needed.empty() ? 0 : -*needed.begin(); });
  } else {
    for (const int64_t label : std::set(needed.begin(), needed.end())) {
      if (label < 0 || needed.count(label) == 1) output.push_back(label);
    }
  }
  needed.insert(output.begin(), output.end());
  std::optional<Labelled> total;
  for (Labelled& operand : operands) {
    for (const int64_t label : operand.labels) needed.erase(needed.find(label));
    operand.take_diagonals();
    std::multiset<int64_t> kept = needed;
    if (total) kept.insert(total->labels.begin(), total->labels.end());
    operand.sum_all_but(kept);
    total = total ? contract(*total, operand, needed) : operand;
  }
  if (!std::ranges::is_permutation(output, total->labels)) fail("the result of {} is not valid", quote(equation));
  return cast(total->in_order(output), op[0].dtype());
}

}  // namespace

Importers product_ops() {
  return {
      {"Einsum", einsum},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"MatMul", [](const Operation& op) { return cast(product(op, false, false), op[0].dtype()); }},
      {"MatMulInteger", matmul_integer},
      {"QLinearMatMul", quantized_matmul},
  };
}

}  // namespace hagane::onnx
