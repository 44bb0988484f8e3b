#pragma once

// From what an Enclosure has recorded to closed graphs and back.

#include "frontend/core/tensor_impl.h"
#include "ir/callee.h"

namespace hagane::detail {

struct Recording {
  uint64_t region;
  std::vector<Value> parameters;  // placeholders
  std::vector<Value> results;
};

struct Regions {
  /// One for each recording, in the symbols of the trace. Its inputs are its parameters, and then all that is captured.
  std::vector<ir::Graph> graphs;
  std::vector<Value> captured;
};

Regions close_over(std::span<const Recording> recordings);

/// A graph with the symbols of this thread's trace, and nothing else.
ir::Graph empty_region();

/// Adds to `found` the edges by which gradients at `results` would leave the region.
void add_edges_leaving(uint64_t region, std::span<const Edge> results, std::vector<Edge>& found);

/// Records a `call`, shows it to dispatch modes, and gives its results, with edges to `taped` if there is one.
std::vector<Variable> record_call(ir::Callee callee, std::vector<Value> operands,
                                  const std::shared_ptr<TapeNode>& taped = nullptr);

std::vector<Edge> edges_of(const std::vector<Variable>& variables);

/// A tensor that the user's function has given, with one expression for all sizes that are known to be equal.
Variable read_result(const Tensor& result);

}  // namespace hagane::detail
