#include "codegen/lower/stages.h"

#include <algorithm>

namespace hagane::codegen {
namespace {

using ir::Instruction;
using Kind = Instruction::Kind;

constexpr int kCostOfSaving = 2;  // a store and a load

/// Whether computing each value again, from the loads up, costs more than saving it.
std::vector<bool> worth_saving(const ir::Kernel& kernel, const std::vector<bool>& per_point) {
  std::vector<int> costs;
  std::vector<bool> worth;
  for (const Instruction& instruction : kernel.body) {
    int cost = instruction.kind == Kind::Apply && info(instruction.op).kind == ir::OpKind::Math ? kCostOfSaving + 1 : 1;
    for (const int input : inputs_of(instruction)) cost += per_point[input] ? costs[input] : 0;
    costs.push_back(std::min(cost, kCostOfSaving + 1));
    worth.push_back(cost > kCostOfSaving && instruction.kind != Kind::Check);
  }
  return worth;
}

void choose_saved(const ir::Kernel& kernel, const std::vector<bool>& per_point, std::vector<Stage>& passes) {
  const std::vector<bool> worth = worth_saving(kernel, per_point);
  std::vector<Stage*> first_computed(kernel.body.size());
  for (Stage& pass : passes) {
    std::vector<bool> needed(kernel.body.size());
    for (const int position : pass.needed) needed[position] = true;
    for (int position = static_cast<int>(needed.size()) - 1; position >= 0; --position) {
      if (!needed[position] || !per_point[position]) continue;
      if (Stage* earlier = first_computed[position]; earlier != nullptr && worth[position]) {
        if (std::ranges::count(earlier->saved, position) == 0) earlier->saved.push_back(position);
        pass.restored.push_back(position);
        continue;
      }
      first_computed[position] = &pass;
      for (const int input : inputs_of(kernel.body[position])) needed[input] = true;
    }
  }
}

}  // namespace

std::vector<int> inputs_of(const Instruction& instruction) {
  std::vector<int> inputs = ir::checks_in(instruction.index);
  inputs.insert(inputs.end(), instruction.operands.begin(), instruction.operands.end());
  return inputs;
}

Stages plan_stages(const ir::Kernel& kernel, bool cache_rows) {
  const ir::Dependence dependence(kernel);
  const ir::AxisSet inner = inner_axes(kernel);
  Stages stages;
  const auto pass = [&](int number) -> Stage& {
    stages.passes.resize(std::max<size_t>(stages.passes.size(), number + 1));
    return stages.passes[number];
  };

  std::vector<bool> per_point;
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    const Instruction& instruction = kernel.body[position];
    per_point.push_back((dependence.axes(position) & inner) != 0);
    if (instruction.fallible && per_point.back()) pass(dependence.stage(position)).needed.push_back(position);
    if (!instruction.reduces()) continue;
    Stage& stage = pass(dependence.stage(position) - 1);
    stage.reductions.push_back(position);
    stage.needed.insert(stage.needed.end(), instruction.operands.begin(), instruction.operands.end());
  }

  const auto is_per_point = [&](const ir::Store& store) {
    return inner != 0 && (kernel.kind == ir::Kernel::Kind::Scatter || (dependence.axes(store.index) & inner) != 0);
  };
  for (const ir::Store& store : kernel.stores) {
    if (is_per_point(store)) pass(dependence.stage(store.value));
  }
  for (const ir::Store& store : kernel.stores) {
    Stage& stage = is_per_point(store) ? stages.passes.back() : stages.last;
    stage.stores.push_back(store);
    stage.needed.push_back(store.value);
  }
  // A check that is the same for a whole row may be there only for the row's points, so an empty row skips it.
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    if (!kernel.body[position].fallible || per_point[position]) continue;
    const int stage = dependence.stage(position);
    (stage < std::ssize(stages.passes) ? stages.passes[stage] : stages.last).needed.push_back(position);
  }
  if (cache_rows) choose_saved(kernel, per_point, stages.passes);
  return stages;
}

}  // namespace hagane::codegen
