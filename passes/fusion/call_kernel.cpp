#include "passes/fusion/call_kernel.h"

#include "ir/callee.h"
#include "ir/requirements.h"

namespace hagane::passes {
namespace {

using ir::Instruction;

/// A block kernel reports its failures as any kernel does. The others throw, which counts as one check.
void add_checks(const ir::Callee& callee, const ir::Origin& origin, std::vector<Instruction>& body) {
  const int zero = static_cast<int>(body.size());
  const bool throws = callee.kind != ir::Callee::Kind::Blocks;
  const Instruction constant = {.dtype = DType::Int64, .literal = {DType::Int64, 0}, .origin = origin};
  body.emplace_back(constant).fallible = throws;
  const ir::Graph& region = callee.regions.front();
  for (ir::NodeId id = 0; id < region.size() && !throws; ++id) {
    if (!is_checked(region[id])) continue;
    Instruction& check = body.emplace_back(constant);
    check.origin = named(region[id].origin, region[id].op);
    check.fallible = true;
    if (is_pointwise(region[id].op)) continue;
    check.kind = Instruction::Kind::Check;
    check.operands = {zero};
  }
}

}  // namespace

ir::Kernel call_kernel(const ir::Node& invoke, const std::vector<int>& operands, KernelGraph& graph) {
  const ir::CalleeRef& callee = invoke.attributes[ir::attr::kCallee];
  ir::Kernel kernel = {
      .kind = ir::Kernel::Kind::Call, .callee = callee.callee, .callee_sizes = invoke.attributes[ir::attr::kSizes]};
  const std::vector<ir::TensorType> results = callee->result_types();
  std::vector<int> bases(results.size(), -1);
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (const std::optional<int> result = callee->result_in_place_of(i)) {
      bases[*result] = operands[i];
    } else {
      kernel.body.push_back(
          {.kind = Instruction::Kind::Load, .dtype = graph.buffers[operands[i]].dtype, .buffer = operands[i]});
    }
  }
  add_checks(*callee, named(invoke.origin, ir::Op::Call), kernel.body);
  for (size_t i = 0; i < results.size(); ++i) {
    const ir::Expr elements = substitute(ir::element_count(results[i].shape),
                                         [&](const ir::Atom& leaf) { return kernel.callee_sizes[leaf.id]; });
    const int buffer = graph.add_buffer({.dtype = results[i].dtype, .elements = elements, .base = bases[i]});
    kernel.stores.push_back({buffer, 0, static_cast<int>(kernel.body.size())});
    kernel.body.push_back({.dtype = results[i].dtype, .literal = {results[i].dtype, 0}});
  }
  return kernel;
}

}  // namespace hagane::passes
