// After Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". An image's transform is spelled out over
// slices and joined by one concat, which becomes one kernel with all its values in registers.

#include "passes/winograd.h"

#include <algorithm>
#include <array>

#include "ir/composites/windows.h"
#include "ir/rewrite.h"
#include "passes/freezing/fixed_values.h"

namespace hagane::passes {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Op;
using ir::Shape;
using ir::Term;
using ir::Terms;
namespace attr = ir::attr;

constexpr int64_t kTaps = 3;

// Costs count multiplications within a matmul.
constexpr double kWeightCost = 32;       // of bringing one weight from memory, which multiplying can hide
constexpr double kTransformCost = 40;    // of each transformed element, with its trip to the matmul or from it
constexpr double kLaunchesCost = 1.5e6;  // of the extra kernels
constexpr double kLeastGain = 1.15;

// F(4, 3) interpolates at 0, +-kNear, +-kFar and infinity. These round less than the usual 1 and 2, and their powers
// are exact.
constexpr double kNear = 0.625;
constexpr double kFar = 1.5;
constexpr double kNear2 = kNear * kNear;
constexpr double kFar2 = kFar * kFar;

/// Along one axis.
using Transform = Terms (*)(const Terms&);
using TapWeights = std::array<double, kTaps>;

struct Algorithm {
  int64_t outputs;  // of a tile, along one axis
  Transform image;
  std::span<const TapWeights> filter;  // for each point
  Transform result;

  int64_t points() const { return outputs + kTaps - 1; }
};

Terms image_for_two(const Terms& d) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]}; }

constexpr std::array<TapWeights, 4> kFilterForTwo = {{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};

Terms result_for_two(const Terms& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }

Terms image_for_four(const Terms& d) {
  const auto at_end = [&](int i) { return d[i] * (kNear2 * kFar2) - d[i + 2] * (kNear2 + kFar2) + d[i + 4]; };
  Terms values = {at_end(0)};
  for (const auto& [point, other2] : {std::pair(kNear, kFar2), {kFar, kNear2}}) {
    const Term even = d[4] - d[2] * other2;
    const Term odd = (d[3] - d[1] * other2) * point;
    values.insert(values.end(), {even + odd, even - odd});
  }
  values.push_back(at_end(1));
  return values;
}

/// `other2` is the square of the other two points.
constexpr TapWeights filter_at(double point, double other2) {
  const double square = point * point;
  const double norm = 2 * square * (square - other2);
  return {1 / norm, point / norm, square / norm};
}

constexpr std::array<TapWeights, 6> kFilterForFour = {{{1 / (kNear2 * kFar2), 0, 0},
                                                       filter_at(kNear, kFar2),
                                                       filter_at(-kNear, kFar2),
                                                       filter_at(kFar, kNear2),
                                                       filter_at(-kFar, kNear2),
                                                       {0, 0, 1}}};

Terms result_for_four(const Terms& m) {
  const Term near_even = m[1] + m[2];
  const Term near_odd = m[1] - m[2];
  const Term far_even = m[3] + m[4];
  const Term far_odd = m[3] - m[4];
  return {m[0] + near_even + far_even, near_odd * kNear + far_odd * kFar, near_even * kNear2 + far_even * kFar2,
          near_odd * (kNear2 * kNear) + far_odd * (kFar2 * kFar) + m[5]};
}

constexpr std::array<Algorithm, 2> kAlgorithms = {
    {{2, image_for_two, kFilterForTwo, result_for_two}, {4, image_for_four, kFilterForFour, result_for_four}}};

/// Transforms the squares that the first two axes span. Their new elements lie along the first, row by row.
Term transform_squares(const Term& x, Transform transform) {
  const int64_t side = x.size(0).constant();
  std::vector<Terms> rows;
  for (int64_t i = 0; i < side; ++i) {
    const Term whole = slice(x, 0, i, 1);
    Terms row;
    for (int64_t j = 0; j < side; ++j) row.push_back(slice(whole, 1, j, 1));
    rows.push_back(transform(row));
  }
  const size_t new_side = rows[0].size();
  Terms square(new_side * new_side);
  for (size_t j = 0; j < new_side; ++j) {
    Terms column;
    for (const Terms& row : rows) column.push_back(row[j]);
    column = transform(column);
    for (size_t i = 0; i < new_side; ++i) square[i * new_side + j] = column[i];
  }
  return concat(square, 0);
}

/// To [points * points, depth * width]. A matmul is quicker to compile than the sums spelled out.
Term transform_filters(const Term& weight, std::span<const TapWeights> rows) {
  const int64_t side = std::ssize(rows);
  const Term place = reshape(iota(weight, {side * kTaps}, 0), {side, kTaps});
  Term matrix = constant(weight, {DType::Float64, 0}, place.shape());
  for (int64_t i = 0; i < side * kTaps; ++i)
    matrix = where(equal(place, static_cast<double>(i)), rows[i / kTaps].at(i % kTaps), matrix);
  const Term both_axes = reshape(matrix, {side, 1, kTaps, 1}) * reshape(matrix, {1, side, 1, kTaps});
  return matmul(reshape(cast(both_axes, weight.dtype()), {side * side, kTaps * kTaps}),
                reshape(permute(weight, {2, 3, 1, 0}), {kTaps * kTaps, weight.size(1) * weight.size(0)}));
}

/// `y` is the convolution that it stands for.
Term convolve(const Term& y, const Algorithm& algorithm) {
  const Terms operands = y.operands();
  const Expr& batch = y.size(0);
  const Expr& depth = operands[1].size(1);
  const Expr& width = y.size(1);
  const int64_t side = algorithm.points();
  const int64_t outputs = algorithm.outputs;
  ir::expansion::Sliding tiling;
  for (const int axis : {0, 1}) {
    tiling.push_back({.count = ceil_div(y.size(2 + axis), outputs),
                      .taps = side,
                      .start = -y[attr::kPadding][axis],
                      .stride = outputs});
  }
  const Expr& down = tiling[0].count;
  const Expr& across = tiling[1].count;

  const Term tiles = windows(ir::expansion::channels_last(operands[0]), tiling, {y.dtype(), 0});
  const Term image = transform_squares(permute(tiles, {3, 4, 0, 1, 2, 5}), algorithm.image);
  const Term filters = transform_filters(operands[1], algorithm.filter);
  const Expr rows = batch * down * across;
  const Term products =
      matmul(reshape(image, {side * side, rows, depth}), reshape(filters, {side * side, depth, width}));
  const Term squares = transform_squares(reshape(products, {side, side, rows, width}), algorithm.result);

  Term result = permute(reshape(squares, {outputs, outputs, batch, down, across, width}), {2, 3, 0, 4, 1, 5});
  result = reshape(result, {batch, down * outputs, across * outputs, width});
  result = slice(slice(result, 1, 0, y.size(2)), 2, 0, y.size(3));
  return ir::expansion::channels_first(operands.size() > 2 ? result + operands[2] : result);
}

bool is_suitable(const Term& y) {
  const Shape& filters = y.operand(1).shape();
  return y.dtype() == DType::Float32 && y.rank() == 4 && filters[2] == kTaps && filters[3] == kTaps &&
         y[attr::kGroups] == 1 && y[attr::kStride] == Axes{1, 1} && y[attr::kDilation] == Axes{1, 1} &&
         y.size(2).is_constant() && y.size(3).is_constant();
}

/// 0 if the plain convolution is about as fast.
int64_t cheapest_tiles(const Term& y, std::span<const int64_t> hints) {
  const auto estimate = [&](const Expr& size) { return static_cast<double>(evaluate(size, hints)); };
  const double depth = estimate(y.operand(1).size(1));
  const double width = estimate(y.size(1));
  const auto tiles = [&](int64_t side) {
    return estimate(y.size(0) * ceil_div(y.size(2), side) * ceil_div(y.size(3), side));
  };
  const auto matmul_cost = [&](double rows) { return depth * width * std::max(rows, kWeightCost); };

  int64_t best = 0;
  double least = kTaps * kTaps * matmul_cost(tiles(1)) / kLeastGain;
  for (const Algorithm& algorithm : kAlgorithms) {
    const double rows = tiles(algorithm.outputs);
    const double per_point = matmul_cost(rows) + kTransformCost * rows * (depth + width);
    const double cost = estimate(algorithm.points() * algorithm.points()) * per_point + kLaunchesCost;
    if (cost >= least) continue;
    best = algorithm.outputs;
    least = cost;
  }
  return best;
}

}  // namespace

ir::Graph use_winograd(const ir::Graph& graph, const WinogradTiles& tiles) {
  return remove_dead_nodes(rewrite(graph, [&](ir::Graph& target, ir::Node node) {
    std::vector<ir::Value> results = copy_node(target, std::move(node));
    const Term y(target, results[0], target.producer(results[0]).origin);
    if (y.op() != Op::Convolution || !is_suitable(y)) return results;
    const auto* const algorithm = std::ranges::find(kAlgorithms, tiles(target, y), &Algorithm::outputs);
    return algorithm == kAlgorithms.end() ? results : std::vector{convolve(y, *algorithm).value()};
  }));
}

ir::Graph use_winograd_if_frozen(const ir::Graph& graph, std::span<const int> frozen) {
  const std::vector<int64_t> hints = graph.size_hints();
  FixedValues fixed(frozen);
  return use_winograd(graph, [&](const ir::Graph& target, const Term& y) {
    return fixed.contains(target, y.operand(1).value()) ? cheapest_tiles(y, hints) : 0;
  });
}

}  // namespace hagane::passes
