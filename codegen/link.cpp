#include "codegen/link.h"

namespace hagane::codegen {
namespace {

/// The scratch of a band's kernel grows or shrinks steadily with the block, so the ends bound it.
ir::Expr most_scratch(const ir::Expr& bytes, const passes::Band& band) {
  const auto at_block = [&](const ir::Expr& block) {
    return substitute(bytes, [&](const ir::Atom& leaf) {
      const bool is_block = leaf.kind == ir::Atom::Kind::Symbol && leaf.id == band.first_symbol + 1;
      return is_block ? std::optional(block) : std::nullopt;
    });
  };
  return max(at_block(0), at_block(band.blocks - 1));
}

runtime::Step link_band(const passes::Band& band, std::span<const passes::Launch> launches,
                        std::span<const std::shared_ptr<const KernelCode>> code, BufferTable& table) {
  runtime::Band linked = {
      .first_symbol = band.first_symbol, .blocks = band.blocks, .strands = band.strands, .shared_bytes = band.bytes};
  runtime::Step step = {.tasks = band.batches * band.strands};
  for (int i = 0; i < band.kernels; ++i) {
    for (const KernelCode::Variant& variant : code[i]->variants) {
      linked.parts.push_back({variant.loaded.function, code[i], variant.tasks, static_cast<int>(step.buffers.size())});
      step.scratch_bytes = max(step.scratch_bytes, most_scratch(variant.scratch_bytes, band));
    }
    std::ranges::copy(table.buffers_of(launches[i]), std::back_inserter(step.buffers));
  }
  step.scratch_bytes += band.bytes + runtime::Band::symbol_bytes(band.first_symbol);
  step.band = std::make_shared<const runtime::Band>(std::move(linked));
  return step;
}

/// Makes a step for one member run them all.
void add_members(const passes::Launch& launch, runtime::Step& step) {
  runtime::Bundle linked;
  int64_t tasks = 0;
  int64_t scratch_bytes = 0;
  for (const std::vector<int64_t>& symbols : launch.bundle->symbols_of_members()) {
    linked.members.push_back({tasks, static_cast<int>(linked.members.size() * launch.kernel.buffers.size()), symbols});
    tasks += evaluate(step.tasks, symbols);
    scratch_bytes = std::max(scratch_bytes, evaluate(step.scratch_bytes, symbols));
  }
  step.tasks = tasks;
  step.scratch_bytes = scratch_bytes;
  step.bundle = std::make_shared<const runtime::Bundle>(std::move(linked));
}

}  // namespace

std::vector<runtime::Check> checks_of(const ir::Kernel& kernel) {
  using Kind = runtime::Check::Kind;
  std::vector<runtime::Check> checks;
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    const ir::Instruction& instruction = kernel.body[position];
    if (!instruction.fallible) continue;
    const Kind kind = instruction.kind == ir::Instruction::Kind::Check ? Kind::Index : Kind::Division;
    checks.push_back({.id = position + 1, .kind = kind, .origin = instruction.origin});
  }
  return checks;
}

std::vector<runtime::Step> link_steps(const passes::Plan& plan, std::span<const std::shared_ptr<const KernelCode>> code,
                                      BufferTable& table, const CompileRegion<runtime::Program>& compile_region) {
  std::vector<runtime::Step> steps;
  std::vector<int> steps_before_launch;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const passes::Launch& launch = plan.launches[i];
    steps_before_launch.push_back(static_cast<int>(steps.size()));
    if (launch.band) {
      steps.push_back(link_band(*launch.band, std::span(plan.launches).subspan(i), code.subspan(i), table));
      i += launch.band->kernels - 1;
      steps_before_launch.resize(i + 1, steps_before_launch.back());
      steps.back().after = steps_before_launch[launch.after];
      steps.back().kernel = static_cast<int>(i);
      continue;
    }
    if (is_invocation(launch.kernel)) {
      steps.push_back({.buffers = table.operands_and_results(launch),
                       .kernel = static_cast<int>(i),
                       .invocation = std::make_shared<const runtime::Invocation>(
                           runtime::Invocation{invocation_of(launch.kernel, compile_region)})});
    }
    for (const KernelCode::Variant& variant : code[i]->variants) {
      steps.push_back({.function = variant.loaded.function,
                       .code = code[i],
                       .tasks = variant.tasks,
                       .scratch_bytes = variant.scratch_bytes,
                       .buffers = table.buffers_of(launch),
                       .after = steps_before_launch[launch.after],
                       .checks = checks_of(launch.kernel),
                       .kernel = static_cast<int>(i)});
      if (launch.bundle) add_members(launch, steps.back());
    }
  }
  return steps;
}

runtime::Program link(const passes::Plan& plan, std::span<const std::shared_ptr<const KernelCode>> code,
                      const CompileRegion<runtime::Program>& compile_region) {
  BufferTable table;
  std::vector<runtime::Step> steps = link_steps(plan, code, table, compile_region);
  return {std::move(steps), table.arena_offsets(), plan.arena_bytes};
}

}  // namespace hagane::codegen
