// Whether a gradient will ever come back to a compiled function is not known when it is traced, so its backward pass
// is recorded in advance. That calls the user's hooks and derivatives, which must leave no mark on anything.

#include "frontend/compile/recipes.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/tape_search.h"

namespace hagane::detail {
namespace {

void record_gradients(BackwardPass& pass) {
  const Enclosure enclosure("the backward pass of a compiled function");
  const ScopedValue untaped(context().grad_enabled, false);
  std::vector<Variable> seeds;
  for (const Value& tangent : pass.tangents) seeds.push_back({tangent});
  for (const auto& [sink, gradient] : propagate(pass.edges, std::move(seeds), true)) {
    const std::shared_ptr<Base> base = sink->base.lock();
    if (!base || base->input < 0) continue;
    pass.inputs.push_back(base->input);
    pass.gradients.push_back(gradient.value);
  }
}

/// For each edge, why its gradient may only be zero, or nothing. No search finds the nodes within a region.
std::vector<std::string> refusals_at(const std::vector<Edge>& edges, const Trace& trace) {
  std::string of_all;
  std::unordered_map<const TapeNode*, std::string> reasons;
  for (const auto& [node, why] : trace.refusals) (node->region != 0 ? of_all : reasons[node.get()]) = why;
  std::vector<std::string> refusals(edges.size(), of_all);
  TapeSearch search([&](const TapeNode& node) { return reasons.contains(&node); });
  for (size_t i = 0; i < edges.size() && !reasons.empty(); ++i) {
    if (const TapeNode* node = search.from(edges[i])) refusals[i] = reasons[node];
  }
  return refusals;
}

}  // namespace

void Trace::speculate_backward(const Items& results) {
  BackwardPass pass;
  for (const auto& [edge, type] : describe_outcome(*this, results).tangents) {
    pass.edges.push_back(edge);
    pass.tangents.push_back(make_placeholder(type));
  }
  if (pass.edges.empty()) return;
  try {
    const ScopedValue speculating(is_speculating, true);
    record_gradients(pass);
  } catch (const std::bad_alloc&) {
    throw;  // a graph break would outlast the shortage
  } catch (const std::exception& error) {
    return break_graph(error.what());
  }

  pass.refusals = refusals_at(pass.edges, *this);
  backward = std::move(pass);
  break_unless_replayable(results);
}

}  // namespace hagane::detail
