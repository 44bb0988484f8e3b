// What every way of deploying starts from. It knows nothing of Tensors, so the Python module has it too.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "codegen/carried.h"
#include "ir/array.h"
#include "ir/constraint.h"
#include "ir/graph.h"

namespace hagane {
class ExportedProgram;
}

namespace hagane::detail {

/// Dense and row-major, in memory of its own or in a mapped file.
using WeightBytes = std::shared_ptr<std::byte>;

WeightBytes allocate_weight(int64_t bytes);

struct StaticProgram {
  /// It may hold composites. Its inputs are the caller's arguments and then the weights, whose sizes are constant. A
  /// weight that it updates is state, which lasts from call to call.
  ir::Graph graph;
  std::vector<WeightBytes> weights;
  std::vector<ir::Constraint> constraints;
  codegen::Carried carried = {};

  int arguments() const { return static_cast<int>(graph.inputs().size() - weights.size()); }
  const ir::TensorType& input_type(int input) const { return graph.type(graph.inputs()[input].value); }
  bool is_updated(int input) const;
  /// `input` counts among all the inputs.
  std::span<std::byte> weight(int input) const;

  /// Throws an Error that says why, unless it is safe and right to run at these values of the symbols.
  void check_sizes(std::span<const int64_t> symbols, const ir::Origin& origin) const;
};

std::string to_string(const StaticProgram& program);

/// "n = 8, m = 3"
std::string describe_symbols(const ir::Graph& graph, std::span<const int64_t> symbols);

/// The program with these values for its symbols, of which it then has none.
StaticProgram with_fixed_sizes(StaticProgram program, std::span<const int64_t> symbols);

using KnownSizes = std::vector<std::optional<int64_t>>;

/// Fills in each unknown symbol that a size of an input is linear in, once the others are known. `given` has the
/// sizes of some of the inputs, by position.
void solve_sizes(const ir::Graph& graph, const std::map<int, ir::Sizes>& given, KnownSizes& known);

// These two are in exported_program.cpp.
const StaticProgram& contents_of(const ExportedProgram& program);
ExportedProgram make_exported(StaticProgram program);

}  // namespace hagane::detail
