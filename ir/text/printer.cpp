#include <cmath>
#include <limits>
#include <map>
#include <unordered_set>

#include "ir/callee.h"
#include "ir/text.h"
#include "ir/text/scanner.h"

namespace hagane::ir {
namespace {

std::string word(std::string_view name) { return text::is_plain_name(name) ? std::string(name) : text::quote(name); }

void append_item(std::string& list, std::string_view item) { list.append(list.empty() ? "" : ", ").append(item); }

std::string exactly(const Literal& literal) {
  const bool unusual_nan =
      std::isnan(literal.real()) && literal != Literal(literal.dtype(), std::numeric_limits<double>::quiet_NaN());
  return unusual_nan ? fmt::format("{:#x}", literal.bits()) : to_string(literal);
}

/// Without its empty lines.
std::string indented(std::string_view lines) {
  std::string text;
  for (size_t end = 0; (end = lines.find('\n')) != std::string_view::npos; lines.remove_prefix(end + 1)) {
    if (end > 0) text.append("  ").append(lines.substr(0, end + 1));
  }
  return text;
}

/// The symbols' own names, if all of those can be read back.
std::vector<std::string> printable_symbol_names(const Graph& graph) {
  std::vector<std::string> names = graph.symbol_names();
  const bool distinct = std::unordered_set(names.begin(), names.end()).size() == names.size();
  if (distinct && std::ranges::all_of(names, text::is_plain_name)) return names;
  for (size_t id = 0; id < names.size(); ++id) names[id] = fmt::format("s{}", id);
  return names;
}

class Printer {
 public:
  Printer(const Graph& graph, bool origins)
      : graph_(graph), origins_(origins), symbols_(printable_symbol_names(graph)), names_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) names_[id] = fmt::format("%{}", id);
    std::unordered_set<std::string_view> taken;
    for (const auto& [name, value] : graph.inputs()) {
      if (text::is_plain_name(name) && taken.insert(name).second) names_[value.node] = name;
    }
  }

  std::string print() {
    std::string text;
    for (size_t id = 0; id < symbols_.size(); ++id) {
      text += fmt::format("symbol {} = {}\n", symbols_[id], graph_.symbols[id].hint);
    }
    text += '\n';
    auto port = graph_.inputs().begin();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::Call || graph_[id].op == Op::Invoke)
        text += declare(graph_[id].attributes[attr::kCallee]);
      text += graph_[id].op == Op::Input ? input(*port++) : definition(id);
      text += origin(graph_[id].origin) + '\n';
    }
    text += '\n';
    for (const auto& [port_name, value] : graph_.outputs) {
      text += fmt::format("output {} = {}\n", word(port_name), name(value));
    }
    for (const auto& [input, value] : graph_.updates) {
      text += fmt::format("update {} = {}\n", name(graph_.inputs()[input].value), name(value));
    }
    return text;
  }

  std::string with_attributes(std::string list, const Attributes& attributes) const {
    for (const Attribute& item : attributes.items()) {
      const std::string value = std::visit([this](const auto& held) { return this->spelled(held); }, item.value);
      append_item(list, fmt::format("{}={}", item.name, value));
    }
    return list;
  }

 private:
  /// Nothing if an earlier node has.
  std::string declare(const CalleeRef& callee) {
    if (!callees_.emplace(callee->digest, callees_.size()).second) return "";
    return fmt::format("callee {} = {}\n", spelled(callee), to_string(*callee, origins_));
  }

  std::string name(Value value) const {
    return value.result == 0 ? names_[value.node] : fmt::format("{}.{}", names_[value.node], value.result);
  }

  std::string input(const Port& port) const {
    const std::string label = name(port.value) == port.name ? "" : " " + text::quote(port.name);
    return fmt::format("input {}{} : {}", name(port.value), label, to_string(graph_.type(port.value), symbols_));
  }

  std::string definition(NodeId id) const {
    const Node& node = graph_[id];
    std::string results;
    std::string types;
    for (int result = 0; result < std::ssize(node.types); ++result) {
      append_item(results, name({id, result}));
      append_item(types, to_string(node.types[result], symbols_));
    }
    return fmt::format("{} = {}({}) : {}", results, node.op, arguments(node), types);
  }

  std::string arguments(const Node& node) const {
    if (node.op == Op::Constant) return spelled(node.attributes[attr::kValue]);
    std::string list;
    for (const Value operand : node.operands) append_item(list, name(operand));
    return with_attributes(std::move(list), node.attributes);
  }

  std::string origin(const Origin& origin) const {
    if (!origins_ || (origin.op.empty() && origin.file.empty())) return "";
    std::string text = "  @";
    if (!origin.op.empty()) text += " " + word(origin.op);
    if (!origin.file.empty()) text += fmt::format(" {}:{}", text::quote(origin.file), origin.line);
    return text;
  }

  static std::string spelled(const auto& number) { return fmt::format("{}", number); }
  static std::string spelled(const Axes& axes) { return to_string(axes); }
  std::string spelled(const Expr& size) const { return to_string(size, symbols_); }
  std::string spelled(const Shape& shape) const { return to_string(shape, symbols_); }

  static std::string spelled(const Literal& literal) { return exactly(literal); }
  std::string spelled(const CalleeRef& callee) const {
    const auto found = callees_.find(callee->digest);
    return fmt::format("c{}", found != callees_.end() ? found->second : callees_.size());
  }

  const Graph& graph_;
  bool origins_;
  std::vector<std::string> symbols_;
  std::vector<std::string> names_;
  std::map<decltype(Callee::digest), size_t> callees_;  // their numbers
};

}  // namespace

std::string to_string(const Graph& graph, bool origins) {
  return fmt::format("hir {}\n", kTextVersion) + Printer(graph, origins).print();
}

std::string to_string(const Attributes& attributes) { return Printer({}, false).with_attributes("", attributes); }

std::string to_string(const Callee& callee, bool origins) {
  std::string text(to_string(callee.kind));
  if (callee.is_external()) {
    std::string numbers;
    for (const Literal& number : callee.numbers)
      append_item(numbers, fmt::format("{} {}", number.dtype(), exactly(number)));
    text += fmt::format(" {} ({})", text::quote(callee.name), numbers);
  }
  for (const Graph& region : callee.regions) text += " {\n" + indented(Printer(region, origins).print()) + "}";
  return text;
}

}  // namespace hagane::ir
