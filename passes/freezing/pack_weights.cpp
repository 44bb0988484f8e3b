#include "passes/freezing/pack_weights.h"

#include <algorithm>
#include <map>
#include <optional>

#include "ir/composites/windows.h"
#include "ir/rewrite.h"
#include "passes/freezing/fixed_values.h"

namespace hagane::passes {
namespace {

using ir::Axes;
using ir::Op;
using ir::Shape;
using ir::Term;
using ir::expansion::joined;

constexpr int64_t kFewPanels = 16;
constexpr int64_t kFewRows = 128;

/// Exchanges the two axes before the last.
Term swap_panels_and_depth(const Term& x) {
  const int64_t last = x.rank() - 1;
  return permute(x, joined(ir::axis_range(0, last - 2), Axes{last - 1, last - 2, last}));
}

Shape batch_of(const Term& matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

/// Whether storing `x` would spell out elements that are only repeated.
bool repeats(Term x) {
  while (info(x.op()).kind == ir::OpKind::View && x.op() != Op::Broadcast) x = x.operand(0);
  return x.op() == Op::Broadcast || x.op() == Op::Constant;
}

class Packer {
 public:
  Packer(const ir::Graph& graph, std::span<const int> frozen, const PanelWidths& widths)
      : fixed_(frozen), widths_(widths), hints_(graph.size_hints()) {}

  /// What stands for the matmul `y`.
  Term multiply(const ir::Graph& graph, const Term& y) {
    const Term left = y.operand(0);
    const Term weights = weights_under(y.operand(1));
    if (!fixed_.contains(graph, weights.value()) || fixed_.contains(graph, left.value()) || repeats(weights)) return y;
    const int64_t columns = weights.size(-1).constant();
    const int64_t bytes = std::max(element_size(ir::compute_dtype(y.dtype())), 4);
    const auto part = [&](int64_t start, int64_t count, int64_t tile) {
      const Term panels = swap_panels_and_depth(stored(weights, start, count, tile));
      const Term repeated = broadcast(panels, joined(batch_of(y), Shape{weights.size(-2), count / tile, tile}));
      return matmul(left, cast(reshape(repeated, joined(batch_of(y), Shape{weights.size(-2), count})), y.dtype()));
    };
    const int64_t rows = evaluate(left.size(-2), hints_);
    if (const std::optional<int64_t> tile = dividing_tile(rows, columns, bytes)) return part(0, columns, *tile);

    // Setting the last columns apart spares a copy of the weights, but what follows is then no epilogue.
    const int64_t tile = widths_[0] / bytes;
    const int64_t rest = columns % tile;
    if (columns == rest || 2 * rows > weights.size(-2).constant()) return part(0, columns, columns);
    return ir::concat({part(0, columns - rest, tile), part(columns - rest, rest, rest)}, y.rank() - 1);
  }

 private:
  /// The best width that leaves no columns over. Threads would share a small, odd number of panels by cutting the rows,
  /// and then each read all the weights, which takes long beside the work on a few rows.
  std::optional<int64_t> dividing_tile(int64_t rows, int64_t columns, int64_t bytes) const {
    std::optional<int64_t> odd;
    for (const int64_t width : widths_) {
      const int64_t tile = width / bytes;
      if (columns % tile != 0) continue;
      const int64_t panels = columns / tile;
      if (odd && width == std::ranges::min(widths_)) break;  // the narrowest tile loses more than that
      if (panels % 2 == 0 || panels > kFewPanels || rows > kFewRows) return tile;
      if (!odd) odd = tile;
    }
    return odd;
  }

  /// Weights are kept once for a whole batch, and as narrow as they are.
  static Term weights_under(Term x) {
    if (x.op() == Op::Broadcast && x.operand(0).size(-1) == x.size(-1) && x.operand(0).size(-2) == x.size(-2))
      x = x.operand(0);
    const bool widens = x.op() == Op::Cast && element_size(x.operand(0).dtype()) < element_size(x.dtype());
    return widens ? x.operand(0) : x;
  }

  /// `count` columns from `start` on, in panels. Matmuls that share weights share these too.
  Term stored(const Term& weights, int64_t start, int64_t count, int64_t tile) {
    Term& panels = stored_[{weights.value(), start, count, tile}];
    if (!panels) {
      const Term columns = slice(weights, weights.rank() - 1, start, count);
      const Shape cut = joined(batch_of(weights), Shape{weights.size(-2), count / tile, tile});
      panels = detach(swap_panels_and_depth(reshape(columns, cut)));
    }
    return panels;
  }

  FixedValues fixed_;
  const PanelWidths& widths_;
  std::vector<int64_t> hints_;
  std::map<std::tuple<ir::Value, int64_t, int64_t, int64_t>, Term> stored_;
};

}  // namespace

ir::Graph pack_weights(const ir::Graph& graph, std::span<const int> frozen, const PanelWidths& widths) {
  Packer packer(graph, frozen, widths);
  return remove_dead_nodes(rewrite(graph, [&](ir::Graph& target, ir::Node node) {
    std::vector<ir::Value> results = copy_node(target, std::move(node));
    const Term y(target, results[0], target.producer(results[0]).origin);
    return y.op() == Op::Matmul ? std::vector{packer.multiply(target, y).value()} : results;
  }));
}

}  // namespace hagane::passes
