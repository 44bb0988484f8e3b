#include "frontend/onnx/export/builder.h"

#include <algorithm>
#include <ranges>

namespace hagane::onnx {
namespace {

using Kind = Attribute::Kind;

void note_reads(const Node& node, std::set<std::string>& needed) {
  needed.insert(node.inputs.begin(), node.inputs.end());
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const Node& inner : attribute.graph->nodes) note_reads(inner, needed);
  }
}

}  // namespace

Attribute integer_attribute(std::string name, int64_t value) { return {std::move(name), Kind::Integer, {value}}; }

Attribute real_attribute(std::string name, double value) { return {std::move(name), Kind::Real, {}, {value}}; }

Attribute text_attribute(std::string name, std::string value) {
  return {std::move(name), Kind::Text, {}, {}, {std::move(value)}};
}

Attribute list_attribute(std::string name, std::vector<int64_t> values) {
  return {std::move(name), Kind::Integers, std::move(values)};
}

Attribute graph_attribute(std::string name, Graph graph) {
  return {.name = std::move(name), .kind = Kind::Graph, .graph = std::make_shared<Graph>(std::move(graph))};
}

std::string Target::new_name(const std::string& wanted) {
  std::string name = wanted;
  while (name.empty() || !names.insert(name).second) name += fmt::format("_{}", names.size());
  return name;
}

Names Builder::emit_several(std::string_view op, Names inputs, Settings settings, size_t outputs) {
  Node node = {.op = std::string(op), .inputs = std::move(inputs), .attributes = std::move(settings)};
  while (node.outputs.size() < outputs) node.outputs.push_back(target_.new_name(node.op));
  return graph.nodes.emplace_back(std::move(node)).outputs;
}

std::string Builder::emit(std::string_view op, Names inputs, Settings settings) {
  return emit_several(op, std::move(inputs), std::move(settings), 1).front();
}

std::string Builder::constant(DType dtype, std::vector<int64_t> sizes, std::string bytes) {
  std::string& name = known_[fmt::format("{}{}{}", dtype, ir::to_string(sizes), bytes)];
  if (name.empty()) {
    name = target_.new_name("constant");
    graph.initializers[name] = {element_type(dtype), std::move(sizes), std::move(bytes)};
  }
  return name;
}

std::string Builder::scalar(const ir::Literal& value) {
  std::string bytes(element_size(value.dtype()), '\0');
  value.store(bytes.data());
  return constant(value.dtype(), {}, std::move(bytes));
}

std::string Builder::sizes(const ir::Shape& shape) {
  if (std::ranges::all_of(shape, &ir::Expr::is_constant)) {
    std::string bytes(8 * shape.size(), '\0');
    for (size_t i = 0; i < shape.size(); ++i) ir::Literal(DType::Int64, shape[i].constant()).store(&bytes[8 * i]);
    return constant(DType::Int64, {std::ssize(shape)}, std::move(bytes));
  }
  std::string& name = known_[ir::to_string(shape)];
  if (!name.empty()) return name;
  if (shape.size() == 1) return name = polynomial(shape[0]);
  Names parts;
  for (const ir::Expr& size : shape) parts.push_back(sizes({size}));
  return name = emit("Concat", parts, {integer_attribute("axis", 0)});
}

std::string Builder::polynomial(const ir::Expr& size) {
  std::string total = size.constant() != 0 ? integers({size.constant()}) : "";
  for (const auto& [coefficient, factors] : size.monomials()) {
    std::string product = coefficient != 1 ? integers({coefficient}) : "";
    for (const auto& factor : factors)
      product = product.empty() ? atom(*factor) : emit("Mul", {product, atom(*factor)});
    total = total.empty() ? product : emit("Add", {total, product});
  }
  return total;
}

std::string Builder::atom(const ir::Atom& atom) {
  using AtomKind = ir::Atom::Kind;
  if (atom.kind == AtomKind::Symbol) return target_.symbols.at(atom.id);
  const std::string left = sizes({atom.left});
  const std::string right = sizes({atom.right});
  if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max)
    return emit(atom.kind == AtomKind::Min ? "Min" : "Max", {left, right});
  if (atom.kind == AtomKind::Mod) return emit("Mod", {left, right});
  // Div rounds towards zero.
  return emit("Div", {ir::prove_le(0, atom.left) ? left : emit("Sub", {left, emit("Mod", {left, right})}), right});
}

std::string Builder::size_as_scalar(const ir::Expr& size) {
  return size.is_constant() ? scalar({DType::Int64, size.constant()}) : reshape(sizes({size}), {});
}

std::string Builder::reshape(const std::string& x, const ir::Shape& shape) {
  ir::Shape target = shape;
  const auto is_dynamic = [](const ir::Expr& size) { return !size.is_constant(); };
  if (std::ranges::count_if(shape, is_dynamic) == 1 && std::ranges::count(shape, 0) == 0)
    std::ranges::replace_if(target, is_dynamic, -1);
  return emit("Reshape", {x, sizes(target)}, {integer_attribute("allowzero", 1)});
}

Graph Builder::finish() && {
  std::set<std::string> needed;
  for (const Port& output : graph.outputs) needed.insert(output.name);
  std::vector<Node> kept;
  for (Node& node : graph.nodes | std::views::reverse) {
    if (std::ranges::any_of(node.outputs, [&](const std::string& name) { return needed.contains(name); }))
      note_reads(kept.emplace_back(std::move(node)), needed);
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  std::erase_if(graph.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
  return std::move(graph);
}

}  // namespace hagane::onnx
