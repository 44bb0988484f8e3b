#pragma once

#include <string>
#include <string_view>

#include "ir/text.h"

namespace hagane::testing {

/// Parses .hir text that lacks the version line. Semicolons stand for line ends.
inline ir::Graph hir(std::string_view statements) {
  std::string text = "hir 1\n" + std::string(statements);
  std::ranges::replace(text, ';', '\n');
  return ir::parse_graph(text);
}

inline int count_nodes(const ir::Graph& graph, ir::Op op) {
  int count = 0;
  for (ir::NodeId id = 0; id < graph.size(); ++id) count += graph[id].op == op ? 1 : 0;
  return count;
}

}  // namespace hagane::testing
