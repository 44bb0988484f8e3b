#include "ir/verifier.h"

#include "ir/array.h"
#include "ir/callee.h"
#include "ir/region.h"
#include "ir/requirements.h"

namespace hagane::ir {
namespace {

bool is_defined(const Graph& graph, Value value, NodeId before) {
  return value && value.node < before && value.result >= 0 && value.result < std::ssize(graph.producer(value).types);
}

void verify_node(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto refuse = [&](std::string_view why) { internal_error(fmt::format("node {} ({}) {}", id, node.op, why)); };
  std::vector<TensorType> operands;
  for (const Value operand : node.operands) {
    if (!is_defined(graph, operand, id)) refuse("uses a value that is not defined before it");
    operands.push_back(graph.type(operand));
  }
  node.attributes.with_sizes([&](const Expr& size) {
    for_each_leaf(size, [&](const Atom& leaf) {
      const bool declared = leaf.kind == Atom::Kind::Symbol && leaf.id >= 0 && leaf.id < std::ssize(graph.symbols);
      if (!declared) refuse(fmt::format("has the size {}, which is not made of the graph's symbols", size));
    });
    return size;
  });
  std::vector<TensorType> types;
  try {
    types = infer_types(node.op, operands, node.attributes, node.origin);
  } catch (const Error& error) {
    refuse(fmt::format("breaks its type rule: {}", error.what()));
  }
  if (types != node.types) refuse(fmt::format("does not have the type {} that its rule gives", types[0]));
}

/// Whether two indices of a region with constant sizes may reach the same place.
bool may_overlap(const Region& region) {
  const int64_t count = element_count(region.shape).constant();
  if (count == 0 || is_one_to_one(region)) return false;
  // Axes that interleave are rare enough to be settled by trying, or else refused.
  constexpr int64_t kMostToTry = int64_t{1} << 22;
  if (count > kMostToTry) return true;
  std::vector<int64_t> places = positions(0, evaluate(region.shape, {}), evaluate(region.strides, {}));
  std::ranges::sort(places);
  return std::ranges::adjacent_find(places) != places.end();
}

/// With every size a number, the type rules decide all bounds.
void check_node_sizes(const Graph& graph, const Node& node, std::span<const int64_t> symbols) {
  const auto value_of = [&](const Expr& size) { return Expr(evaluate(size, symbols)); };
  std::vector<TensorType> operands;
  for (const Value operand : node.operands) {
    operands.push_back(graph.type(operand));
    std::ranges::transform(operands.back().shape, operands.back().shape.begin(), value_of);
  }
  const Attributes attributes = node.attributes.with_sizes(value_of);
  infer_types(node.op, operands, attributes, node.origin);
  if (node.op == Op::Call || node.op == Op::Invoke) {
    for (const Graph& region : attributes[attr::kCallee]->regions)
      check_sizes(region, evaluate(attributes[attr::kSizes], {}));
  }
  if (node.op != Op::Overwrite) return;

  const Shape& strides = attributes[attr::kStrides];
  if (may_overlap({0, operands[1].shape, strides})) {
    fail(named(node.origin, node.op), "the elements of {} may coincide at strides {}", operands[1], to_string(strides));
  }
}

}  // namespace

void verify(const Graph& graph) {
  size_t inputs = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    verify_node(graph, id);
    if (graph[id].op != Op::Input) continue;
    ensure(inputs < graph.inputs().size() && graph.inputs()[inputs].value == Value{id}, "an input has no port");
    ++inputs;
  }
  for (const Port& output : graph.outputs) {
    ensure(is_defined(graph, output.value, graph.size()), "an output is not a value of the graph");
  }
  std::vector<bool> updated(inputs);
  for (const auto& [input, value] : graph.updates) {
    ensure(input >= 0 && static_cast<size_t>(input) < inputs, "an update names no input");
    ensure(!updated[input], "an input is updated twice");
    updated[input] = true;
    ensure(is_defined(graph, value, graph.size()), "an update is not a value of the graph");
    ensure(graph.type(value) == graph.type(graph.inputs()[input].value), "an update changes its input's type");
  }
}

void check_sizes(const Graph& graph, std::span<const int64_t> symbols) {
  if (symbols.size() != graph.symbols.size()) {
    fail({}, "the graph has {} symbols, but {} values were given", graph.symbols.size(), symbols.size());
  }
  for (size_t id = 0; id < symbols.size(); ++id) {
    if (symbols[id] < 0) fail({}, "the size {} cannot be {}", graph.symbols[id].name, symbols[id]);
  }
  for (NodeId id = 0; id < graph.size(); ++id) check_node_sizes(graph, graph[id], symbols);
}

}  // namespace hagane::ir
