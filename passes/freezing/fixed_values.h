#pragma once

#include <set>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace hagane::passes {

/// Knows which values are the same at every call: those that depend on no symbol, and on no inputs but frozen ones.
/// It follows one graph, which may grow between the questions.
class FixedValues {
 public:
  explicit FixedValues(std::span<const int> frozen) : frozen_(frozen.begin(), frozen.end()) {}

  bool contains(const ir::Graph& graph, ir::Value value);

 private:
  std::set<int> frozen_;
  int inputs_seen_ = 0;
  std::vector<bool> fixed_;
};

}  // namespace hagane::passes
