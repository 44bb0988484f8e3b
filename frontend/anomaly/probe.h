#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace hagane::detail {

struct Anomaly {
  ir::NodeId node;
  std::string message;
};

/// Finds the ops of a graph whose result is worse than all that they read, where a NaN is worse than an infinity.
///
/// An op is a call of the user's, or its derivative: the connected nodes of one origin. Only what leaves it is looked
/// at, so a `where` within it may guard a division, and a mask's constant infinity is nobody's fault.
class Probe {
 public:
  /// It keeps a reference to the graph, and looks at all that `results` depend on.
  Probe(const ir::Graph& graph, std::span<const ir::Value> results);

  /// It has the same inputs, and `size()` outputs of one i32: the levels.
  ir::Graph graph() const;
  size_t size() const { return places_.size(); }

  /// In the order of the graph. As in PyTorch, any derivative that gives a NaN is one.
  std::vector<Anomaly> anomalies(std::span<const int32_t> levels) const;

 private:
  enum Level : int32_t { kFinite, kInfinite, kNan };

  /// The node that computed the elements of `value`, whatever views lie between.
  ir::NodeId maker(ir::Value value) const;
  /// The earliest value with the same elements, in any order or number.
  ir::Value same_elements(ir::Value value) const;
  bool is_within_op(ir::Value operand, const ir::Node& user) const;
  void watch(ir::Value value);
  int32_t level_of(ir::Value value, std::span<const int32_t> levels) const;
  int32_t level_read_by(ir::NodeId id, std::span<const int32_t> levels) const;

  const ir::Graph& graph_;
  std::map<ir::Value, size_t> places_;  // among the levels
};

}  // namespace hagane::detail
