// The text form of a Graph, which docs/hir.md describes.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace hagane::ir {

inline constexpr int kTextVersion = 1;
inline constexpr size_t kMaxTextBytes = size_t{1} << 28;

/// Text that parses back to the same graph.
std::string to_string(const Graph& graph, bool origins = true);

/// "axis=1, epsilon=1e-05"
std::string to_string(const Attributes& attributes);

/// What follows `callee name =`.
std::string to_string(const Callee& callee, bool origins = true);

/// Throws an Error that gives the line and column of the first mistake. If the text comes from a file, nodes that
/// state no origin get their own line in it. The origins that it states are hearsay unless it is `trusted`.
Graph parse_graph(std::string_view text, std::string_view file_name = {}, bool trusted = false);

}  // namespace hagane::ir
