// Whether a gradient will ever come back to a compiled function is not known when it is traced, so its backward pass
// is recorded in advance. That calls the user's hooks and derivatives, which must leave no mark on anything.

#include "frontend/compile/recipes.h"
#include "frontend/core/enclosure.h"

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
  } catch (const std::exception& error) {
    return break_graph(error.what());
  }

  pass.refusals.resize(pass.edges.size());
  for (size_t i = 0; i < pass.edges.size() && !refusals.empty(); ++i) {
    const std::vector<TapeNode*> reached = reachable_nodes({&pass.edges[i], 1});
    for (const auto& [node, why] : refusals) {
      if (node->region != 0 || std::ranges::count(reached, node.get()) > 0) pass.refusals[i] = why;
    }
  }
  backward = std::move(pass);
  break_unless_replayable(results);
}

}  // namespace hagane::detail
