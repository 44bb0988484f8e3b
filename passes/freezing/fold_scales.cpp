#include "passes/freezing/fold_scales.h"

#include <map>

#include "ir/composites.h"
#include "ir/rewrite.h"
#include "ir/term.h"
#include "passes/freezing/fixed_values.h"

namespace hagane::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Term;
using ir::Value;

/// The axis of the channels, in the result of a convolution and of a matmul of two matrices alike.
constexpr int kChannels = 1;

/// `original` as it would be with these in place of its own. The bias is null or has one element for each channel.
struct Product {
  Term original;
  Term weight;
  Term bias;

  void scale(Op op, const Term& factors) {
    ir::Shape shape(weight.rank(), 1);
    shape[original.op() == Op::Matmul ? 1 : 0] = factors.size(0);
    weight = pointwise(op, weight, reshape(factors, shape));
    if (bias) bias = pointwise(op, bias, factors);
  }

  void shift(Op op, const Term& terms) { bias = bias ? pointwise(op, bias, terms) : op == Op::Sub ? -terms : terms; }

  Term emit() const {
    const Term x = original.operand(0);
    if (original.op() == Op::Matmul) return bias ? matmul(x, weight) + bias : matmul(x, weight);
    return x.emit(Op::Convolution, bias ? ir::Terms{x, weight, bias} : ir::Terms{x, weight},
                  original.producer().attributes);
  }
};

Graph expand_batch_norms(const Graph& graph) {
  return remove_dead_nodes(rewrite(graph, [](Graph& target, Node node) {
    if (node.op != Op::BatchNormEval) return copy_node(target, std::move(node));
    return expand(target, node.op, node.operands, node.attributes, node.origin);
  }));
}

class Folder {
 public:
  Folder(const Graph& graph, std::span<const int> frozen)
      : graph_(graph), fixed_(frozen), readers_(count_readers(graph)) {}

  Graph run() && {
    return remove_dead_nodes(rewrite_by_id(graph_, [&](Graph& target, Node node, NodeId id) {
      std::vector<Value> results = copy_node(target, std::move(node));
      const Term y(target, results[0], target.producer(results[0]).origin);
      std::optional<Product> product = extend(target, y);
      if (product) {
        results = {product->emit().value()};
      } else {
        product = start(target, y);
      }
      if (product && readers_[id] == 1) open_.emplace(results[0], *product);
      return results;
    }));
  }

 private:
  std::optional<Product> start(const Graph& target, const Term& y) {
    if (y.op() != Op::Convolution && (y.op() != Op::Matmul || y.rank() != 2)) return std::nullopt;
    if (y.dtype() != DType::Float32 && y.dtype() != DType::Float64) return std::nullopt;
    const ir::Terms operands = y.operands();
    const auto is_fixed = [&](const Term& operand) { return fixed_.contains(target, operand.value()); };
    if (!std::ranges::all_of(std::span(operands).subspan(1), is_fixed)) return std::nullopt;
    return Product{y, operands[1], operands.size() > 2 ? operands[2] : Term()};
  }

  /// The product that takes in `y`, if that scales or shifts one.
  std::optional<Product> extend(const Graph& target, const Term& y) {
    const bool scales = y.op() == Op::Mul || y.op() == Op::Div;
    if (!scales && y.op() != Op::Add && y.op() != Op::Sub) return std::nullopt;
    const bool commutes = y.op() == Op::Mul || y.op() == Op::Add;
    for (size_t side = 0; side < (commutes ? 2 : 1); ++side) {
      const auto found = open_.find(y.operand(side).value());
      const Term other = found == open_.end() ? Term() : per_channel(target, y.operand(1 - side));
      if (!other) continue;
      Product product = found->second;
      scales ? product.scale(y.op(), other) : product.shift(y.op(), other);
      return product;
    }
    return std::nullopt;
  }

  /// One element of `x` for each channel, if it is fixed and varies with nothing else.
  Term per_channel(const Graph& target, Term x) {
    const ir::Shape channels = {x.size(kChannels)};
    while (x.op() == Op::Broadcast) x = x.operand(0);
    if (x.op() == Op::Constant) return constant(x, x[ir::attr::kValue], channels);
    if (ir::element_count(x.shape()) != x.size(kChannels) || !fixed_.contains(target, x.value())) return {};
    return broadcast(reshape(x, {x.size(kChannels)}), channels);
  }

  const Graph& graph_;
  FixedValues fixed_;
  std::vector<int> readers_;
  std::map<Value, Product> open_;  // values of the new graph that only one node reads
};

}  // namespace

Graph fold_scales(const Graph& graph, std::span<const int> frozen) {
  const Graph expanded = expand_batch_norms(graph);
  return Folder(expanded, frozen).run();
}

}  // namespace hagane::passes
