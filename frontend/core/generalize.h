#pragma once

// Lazy code records plain integers, so which sizes change, and which change together, is learned from the graphs that
// share a structure. A wrong guess costs only a compile: a program is reused just when it gives every number right.

#include "ir/graph.h"

namespace hagane::detail {

/// What may differ between graphs of one structure, in the order of their nodes.
struct Numbers {
  std::vector<int64_t> sizes;       // in each node's attributes, then in its types
  std::vector<uint64_t> constants;  // as they lie in memory
};

Numbers numbers_of(const ir::Graph& graph);

/// How the numbers have differed so far.
struct Variation {
  Numbers first;
  std::vector<int> groups;  // for each size: -1 if it never changed, or else shared by those always equal to it
  std::vector<int64_t> largest;
  std::vector<bool> constant_changed;
  bool has_samples = false;

  void observe(const Numbers& numbers);
};

/// The numbers that a program serves.
struct Pattern {
  std::vector<ir::Expr> sizes;
  std::vector<size_t> sources;                     // for each symbol, the size that gives its value
  std::vector<std::optional<uint64_t>> constants;  // none for those that are inputs, after the graph's own

  std::vector<int64_t> symbols(const Numbers& numbers) const;
  bool fits(const Numbers& numbers) const;
};

struct Generalized {
  ir::Graph graph;
  Pattern pattern;
};

/// The graph with symbols for the sizes that have changed, as far as its type rules allow, and inputs for the
/// constants.
Generalized generalize(const ir::Graph& graph, const Numbers& numbers, const Variation& variation);

}  // namespace hagane::detail
