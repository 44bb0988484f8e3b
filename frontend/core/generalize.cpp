#include "frontend/core/generalize.h"

#include <utility>

#include <map>

namespace hagane::detail {
namespace {

using ir::Expr;
using ir::Op;
namespace attr = ir::attr;

/// Rebuilds a graph so that all sizes of one group are one expression, which is what the type rules need.
class Generalizer {
 public:
  Generalizer(const Numbers& numbers, const Variation& variation, bool lift_sizes)
      : numbers_(numbers), variation_(variation), lift_sizes_(lift_sizes) {}

  Generalized run(const ir::Graph& graph) && {
    for (ir::NodeId id = 0; id < graph.size(); ++id) results_.push_back(rebuild(graph[id]));
    for (const ir::Port& output : graph.outputs) graph_.outputs.push_back({output.name, find(output.value)});
    for (const ir::Update& update : graph.updates) graph_.updates.push_back({update.input, find(update.value)});
    return {std::move(graph_), std::move(pattern_)};
  }

 private:
  ir::Value find(ir::Value value) const { return results_[value.node][value.result]; }

  std::optional<Expr> known_size(size_t position) const {
    const int group = variation_.groups[position];
    if (group < 0 || !lift_sizes_) return numbers_.sizes[position];
    const auto found = by_group_.find(group);
    return found == by_group_.end() ? std::nullopt : std::optional(found->second);
  }

  /// The expression for the next size. If its group has none yet, that becomes `suggestion` or a new symbol.
  Expr next_size(const std::optional<Expr>& suggestion = {}) {
    const size_t position = pattern_.sizes.size();
    if (!known_size(position)) by_group_[variation_.groups[position]] = suggestion ? *suggestion : new_symbol(position);
    return pattern_.sizes.emplace_back(*known_size(position));
  }

  Expr new_symbol(size_t position) {
    const int id = static_cast<int>(graph_.symbols.size());
    graph_.symbols.push_back({fmt::format("s{}", id), variation_.largest[position]});
    pattern_.sources.push_back(position);
    return Expr::symbol(id);
  }

  /// Where a reshape has one new size, that follows from the others.
  void solve_reshape(const Expr& count, size_t rank) {
    Expr others = 1;
    std::vector<size_t> unknown;
    for (size_t position = pattern_.sizes.size(); position < pattern_.sizes.size() + rank; ++position) {
      const std::optional<Expr> size = known_size(position);
      if (size) others *= *size;
      if (!size) unknown.push_back(position);
    }
    const std::optional<Expr> rest = unknown.size() == 1 ? ir::divide_exactly(count, others) : std::nullopt;
    if (rest) by_group_[variation_.groups[unknown[0]]] = *rest;
  }

  ir::Value add_input(const ir::TensorType& type) {
    return graph_.add_input(fmt::format("x{}", graph_.inputs().size()), type);
  }

  ir::Value add_constant(const ir::Attributes& attributes, const ir::Origin& origin) {
    const size_t position = pattern_.constants.size();
    if (!variation_.constant_changed[position]) {
      pattern_.constants.emplace_back(numbers_.constants[position]);
      return graph_.add(Op::Constant, {}, attributes, origin);
    }
    pattern_.constants.emplace_back();
    const ir::Shape& shape = attributes[attr::kShape];
    const ir::Value input = add_input({attributes[attr::kValue].dtype(), ir::Shape(shape.size(), 1)});
    return graph_.add(Op::Broadcast, {input}, {attr::kShape(shape)}, origin);
  }

  ir::Value add_node(const ir::Node& node) {
    std::vector<ir::Value> operands;
    for (const ir::Value operand : node.operands) operands.push_back(find(operand));
    const Expr count = node.op == Op::Reshape ? ir::element_count(graph_.type(operands[0]).shape) : 0;
    if (node.op == Op::Reshape) solve_reshape(count, node.types[0].shape.size());

    const ir::Attributes attributes = node.attributes.with_sizes([&](const Expr&) { return next_size(); });
    if (node.op == Op::Input) return add_input({attributes[attr::kDType], attributes[attr::kShape]});
    if (node.op == Op::Constant) return add_constant(attributes, node.origin);
    if (node.op == Op::Reshape && count != ir::element_count(attributes[attr::kShape])) {
      const ir::Shape& shape = attributes[attr::kShape];
      const ir::Attributes all = {attr::kOffset(0), attr::kShape(shape), attr::kStrides(ir::row_major_strides(shape))};
      return graph_.add(Op::Strided, std::move(operands), all, node.origin);
    }
    return graph_.add(node.op, std::move(operands), attributes, node.origin);
  }

  std::vector<ir::Value> rebuild(const ir::Node& node) {
    const ir::Value first = add_node(node);
    std::vector<ir::Value> results;
    for (int result = 0; result < std::ssize(node.types); ++result) {
      ir::Value value = {first.node, result};
      for (int axis = 0; axis < node.types[result].rank(); ++axis) {
        const Expr inferred = graph_.type(value).shape[axis];
        const Expr size = next_size(inferred);
        if (size == inferred) continue;
        const ir::Attributes all = {attr::kAxis(axis), attr::kSize(size), attr::kStart(0), attr::kStep(1)};
        value = graph_.add(Op::Slice, {value}, all, node.origin);
      }
      results.push_back(value);
    }
    return results;
  }

  const Numbers& numbers_;
  const Variation& variation_;
  bool lift_sizes_;
  ir::Graph graph_;
  Pattern pattern_;
  std::map<int, Expr> by_group_;
  std::vector<std::vector<ir::Value>> results_;
};

std::optional<Generalized> with_symbols(const ir::Graph& graph, const Numbers& numbers, const Variation& variation) {
  try {
    Generalized general = Generalizer(numbers, variation, true).run(graph);
    return general.pattern.fits(numbers) ? std::optional(std::move(general)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // as when a size that was broadcast from 1 no longer is
  }
}

}  // namespace

Numbers numbers_of(const ir::Graph& graph) {
  Numbers numbers;
  const auto add_shape = [&](const ir::Shape& shape) {
    for (const Expr& size : shape) numbers.sizes.push_back(size.constant());
  };
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    for (const ir::Attribute& attribute : node.attributes.items()) {
      if (const auto* size = std::get_if<Expr>(&attribute.value)) numbers.sizes.push_back(size->constant());
      if (const auto* shape = std::get_if<ir::Shape>(&attribute.value)) add_shape(*shape);
    }
    for (const ir::TensorType& type : node.types) add_shape(type.shape);
    if (node.op == Op::Constant) numbers.constants.push_back(node.attributes[attr::kValue].bits());
  }
  return numbers;
}

void Variation::observe(const Numbers& numbers) {
  if (!std::exchange(has_samples, true)) {
    first = numbers;
    largest = numbers.sizes;
    groups.assign(numbers.sizes.size(), -1);
    constant_changed.assign(numbers.constants.size(), false);
  }
  std::map<std::tuple<int, int64_t, int64_t>, int> refined;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[i] < 0 && numbers.sizes[i] == first.sizes[i]) continue;
    groups[i] = refined.try_emplace({groups[i], first.sizes[i], numbers.sizes[i]}, refined.size()).first->second;
    largest[i] = std::max(largest[i], numbers.sizes[i]);
  }
  for (size_t i = 0; i < constant_changed.size(); ++i) {
    if (numbers.constants[i] != first.constants[i]) constant_changed[i] = true;
  }
}

std::vector<int64_t> Pattern::symbols(const Numbers& numbers) const {
  std::vector<int64_t> values(sources.size());
  std::ranges::transform(sources, values.begin(), [&](size_t source) { return numbers.sizes[source]; });
  return values;
}

bool Pattern::fits(const Numbers& numbers) const {
  const std::vector<int64_t> values = symbols(numbers);
  const auto gives = [&](const Expr& size, int64_t value) { return ir::evaluate(size, values) == value; };
  const auto allows = [](const std::optional<uint64_t>& fixed, uint64_t bits) { return !fixed || *fixed == bits; };
  return std::ranges::none_of(values, [](int64_t value) { return value < 0; }) &&
         std::equal(sizes.begin(), sizes.end(), numbers.sizes.begin(), gives) &&
         std::equal(constants.begin(), constants.end(), numbers.constants.begin(), allows);
}

Generalized generalize(const ir::Graph& graph, const Numbers& numbers, const Variation& variation) {
  if (auto general = with_symbols(graph, numbers, variation)) return std::move(*general);
  return Generalizer(numbers, variation, false).run(graph);
}

}  // namespace hagane::detail
