#include "frontend/onnx/prepare.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "frontend/onnx/operation.h"

namespace hagane::onnx {
namespace {

using Names = std::vector<std::string>;

/// `reads` has, for each node, the nodes that must run before it. The file's order stays where it can.
std::vector<size_t> running_order(const Graph& graph, const std::vector<std::vector<size_t>>& reads, const File& file) {
  enum class State : uint8_t { Waiting, OnPath, Placed };
  std::vector<State> states(reads.size());
  std::vector<size_t> order;
  std::vector<std::pair<size_t, size_t>> path;
  const auto visit = [&](size_t node) {
    if (states[node] == State::OnPath)
      file.fail("the graph has a cycle, through the value {}", quote(graph.nodes[node].outputs.front()));
    if (states[node] == State::Placed) return;
    states[node] = State::OnPath;
    path.emplace_back(node, 0);
  };
  for (size_t start = 0; start < reads.size(); ++start) {
    for (visit(start); !path.empty();) {
      const size_t node = path.back().first;
      if (const size_t next = path.back().second++; next < reads[node].size()) {
        visit(reads[node][next]);
      } else {
        states[node] = State::Placed;
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

/// Gives the values that the graph reads from those around it.
Names arrange_graph(Graph& graph, const File& file) {
  std::unordered_map<std::string, std::optional<size_t>> producers;
  const auto define = [&](const std::string& name, std::optional<size_t> node) {
    if (!name.empty() && !producers.emplace(name, node).second) file.fail("the value {} is defined twice", quote(name));
  };
  for (const Port& input : graph.inputs) define(input.name, {});
  for (const auto& [name, constant] : graph.initializers) define(name, {});

  std::vector<Names> reads;
  for (Node& node : graph.nodes) {
    for (const std::string& name : node.outputs) define(name, reads.size());
    Names& names = reads.emplace_back(node.inputs);
    std::erase(names, "");
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) std::ranges::move(arrange_graph(*attribute.graph, file), std::back_inserter(names));
    }
  }
  std::vector<std::vector<size_t>> earlier(reads.size());
  for (size_t i = 0; i < reads.size(); ++i) {
    for (const std::string& name : reads[i]) {
      const auto found = producers.find(name);
      if (found != producers.end() && found->second) earlier[i].push_back(*found->second);
    }
  }

  std::set<std::string> needed;
  for (const Port& output : graph.outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
  const std::vector<size_t> order = running_order(graph, earlier, file);
  std::vector<Node> kept;
  for (const size_t i : order | std::views::reverse) {
    if (std::ranges::none_of(graph.nodes[i].outputs, is_needed)) continue;
    Node& node = kept.emplace_back(std::move(graph.nodes[i]));
    std::ranges::replace_if(node.outputs, std::not_fn(is_needed), "");
    for (const std::string& name : reads[i]) {
      if (needed.insert(name).second) node.last_uses.push_back(name);
    }
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  std::erase_if(graph.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });

  Names outer;
  std::ranges::copy_if(needed, std::back_inserter(outer), [&](const auto& name) { return !producers.contains(name); });
  return outer;
}

void arrange_closed_graph(Graph& graph, const File& file) {
  const Names missing = arrange_graph(graph, file);
  if (!missing.empty() && !graph.has_sparse_initializers)
    file.fail("the value {} is used, but never defined", quote(missing.front()));
}

/// Arranges the functions that are called, each when it is first met, and bounds what they expand to.
class Calls {
 public:
  Calls(Document& document, const File& file) : document_(document), file_(file) {}

  struct Extent {
    int64_t nodes = 0;
    int depth = 0;
  };

  Extent follow(const Graph& graph, int level) {
    require_shallow(level);
    Extent extent = {std::ssize(graph.nodes)};
    const auto include = [&](const Extent& inner) {
      extent = {extent.nodes + inner.nodes, std::max(extent.depth, inner.depth + 1)};
      require_shallow(level + extent.depth);
      if (extent.nodes > kMostNodes) file_.fail("the model's functions expand to more than {} nodes", kMostNodes);
    };
    for (const Node& node : graph.nodes) {
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) include(follow(*attribute.graph, level + 1));
      }
      if (document_.functions.contains(node.op)) include(call(node.op, level + 1));
    }
    return extent;
  }

  bool is_called(const std::string& name) const { return extents_.contains(name); }

 private:
  void require_shallow(int level) const {
    if (level > kDeepestNesting) file_.fail("graphs and functions are nested more than {} deep", kDeepestNesting);
  }

  Extent call(const std::string& name, int level) {
    const auto [found, is_new] = extents_.try_emplace(name);
    if (is_new) {
      Graph& body = document_.functions.at(name).body;
      arrange_closed_graph(body, file_);
      found->second = follow(body, level);
    }
    if (!found->second) file_.fail("the functions have a cycle: {} calls itself", quote(name));
    return *found->second;
  }

  Document& document_;
  const File& file_;
  std::map<std::string, std::optional<Extent>> extents_;
};

struct Shortcomings {
  const Document& document;
  std::set<std::string> found = {};

  void check(ElementType type) {
    if (!find_dtype(type)) found.insert("the type " + element_type_name(type));
  }

  void check(const Port& port, bool needs_type) {
    if (!port.container.empty()) {
      found.insert(fmt::format("the type {}", port.container));
    } else if (port.type != 0 || needs_type) {
      check(port.type);
    }
  }

  void check(const Attribute& attribute, bool is_of_call) {
    if (attribute.constant) check(attribute.constant->type);
    if (attribute.graph && is_of_call) found.insert("a graph as an attribute of a function");
    if (attribute.graph && !is_of_call) check(*attribute.graph);
  }

  void check(const Node& node) {
    const bool is_call = document.functions.contains(node.op);
    if (!is_call && find_importer(node.op) == nullptr) found.insert("the op " + quote(node.op));
    for (const Attribute& attribute : node.attributes) {
      check(attribute, is_call);
      const bool is_type = attribute.name == "to" || attribute.name == "dtype" || attribute.name == "output_dtype";
      if (is_type && !is_call && attribute.integers.size() == 1 && attribute.integers[0] != 0)
        check(attribute.integers[0]);
    }
  }

  void check(const Graph& graph) {
    for (const Port& input : graph.inputs) check(input, &graph == &document.graph);
    for (const Port& output : graph.outputs) check(output, false);
    for (const auto& [name, constant] : graph.initializers) check(constant.type);
    if (graph.has_sparse_initializers) found.insert("the type sparse tensor");
    for (const Node& node : graph.nodes) check(node);
  }
};

/// Adds to `deciding` the values that those in it, and the sizes of the graph's own values, depend on.
void trace_back(const Graph& graph, const Document& document, std::set<std::string>& deciding) {
  const auto decides = [&](const std::string& name) { return !name.empty() && deciding.contains(name); };
  for (const Node& node : graph.nodes | std::views::reverse) {
    const bool is_deciding = std::ranges::any_of(node.outputs, decides) && node.op != "Shape" && node.op != "Size";
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const Port& output : attribute.graph->outputs) {
        if (is_deciding) deciding.insert(output.name);
      }
      trace_back(*attribute.graph, document, deciding);
      for (size_t i = 0; i < std::min(node.inputs.size(), attribute.graph->inputs.size()); ++i) {
        if (decides(attribute.graph->inputs[i].name)) deciding.insert(node.inputs[i]);
      }
    }
    const auto function = document.functions.find(node.op);
    const Graph* body = function != document.functions.end() ? &function->second.body : nullptr;
    std::set<std::string> inside;
    if (body != nullptr) trace_back(*body, document, inside);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_read = body != nullptr ? i < body->inputs.size() && inside.contains(body->inputs[i].name)
                                           : std::ranges::count(find_importer(node.op)->known_inputs, i) > 0;
      if (is_read || (is_deciding && (node.op != "CastLike" || i == 0))) deciding.insert(node.inputs[i]);
    }
  }
}

}  // namespace

std::set<std::string> values_that_decide_sizes(const Document& document) {
  std::set<std::string> deciding;
  trace_back(document.graph, document, deciding);
  return deciding;
}

void arrange(Document& document, const File& file) {
  arrange_closed_graph(document.graph, file);
  Calls calls(document, file);
  calls.follow(document.graph, 0);
  std::erase_if(document.functions, [&](const auto& entry) { return !calls.is_called(entry.first); });
}

void require_support(const Document& document, const File& file) {
  Shortcomings shortcomings = {document};
  shortcomings.check(document.graph);
  for (const auto& [name, function] : document.functions) {
    shortcomings.check(function.body);
    for (const Attribute& attribute : function.defaults) shortcomings.check(attribute, true);
  }
  if (!shortcomings.found.empty()) file.fail("not supported: {}", fmt::join(shortcomings.found, ", "));
}

}  // namespace hagane::onnx
