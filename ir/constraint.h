#pragma once

#include <vector>

#include "ir/graph.h"

namespace hagane::ir {

/// What the symbols of a graph have to satisfy in every call.
struct Constraint {
  enum class Relation : uint8_t { Equal, NotEqual, LessOrEqual };

  Expr left;
  Relation relation;
  Expr right;

  bool holds(std::span<const int64_t> symbols) const;
  /// True only if it holds for every value of the symbols.
  bool is_proved() const;
  bool operator==(const Constraint&) const = default;
};

/// "1 <= batch"
std::string to_string(const Constraint& constraint, std::span<const std::string> symbol_names = {});

/// Appends it, unless it is proved or there already.
void add_constraint(std::vector<Constraint>& constraints, const Constraint& constraint);

/// What `check_sizes` asks of a graph of primitives, for code that runs where there is no graph to check: that no size
/// is negative, and that every view stays inside its operand. It does not look into regions.
std::vector<Constraint> bounds_of_views(const Graph& graph);

}  // namespace hagane::ir
