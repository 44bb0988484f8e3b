#include "codegen/link.h"

#include <unordered_map>

#include "ir/hash.h"

namespace hagane::codegen {
namespace {

/// Numbers the distinct offsets into the arena, so that a call with symbolic sizes evaluates each only once.
class BufferTable {
 public:
  std::vector<runtime::Buffer> buffers_of(const passes::Launch& launch) {
    std::vector<runtime::Buffer> buffers;
    for (const passes::Placement& placement : launch.buffers) buffers.push_back(buffer_at(placement));
    return buffers;
  }

  const std::vector<ir::Expr>& arena_offsets() const { return offsets_; }

 private:
  runtime::Buffer buffer_at(const passes::Placement& placement) {
    using Space = runtime::Buffer::Space;
    if (placement.space == passes::Placement::Space::Input) return {Space::Input, placement.index};
    if (placement.space == passes::Placement::Space::Output) return {Space::Output, placement.index};
    const auto [entry, is_new] = positions_.emplace(placement.offset, static_cast<int>(offsets_.size()));
    if (is_new) offsets_.push_back(placement.offset);
    return {Space::Arena, entry->second};
  }

  std::vector<ir::Expr> offsets_;
  std::unordered_map<ir::Expr, int, ir::Hasher> positions_;
};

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

runtime::Program link(const passes::Plan& plan, std::span<const std::shared_ptr<const KernelCode>> code) {
  BufferTable table;
  std::vector<runtime::Step> steps;
  std::vector<int> steps_before_launch;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const passes::Launch& launch = plan.launches[i];
    steps_before_launch.push_back(static_cast<int>(steps.size()));
    for (const KernelCode::Variant& variant : code[i]->variants) {
      steps.push_back({.function = variant.loaded.function,
                       .code = code[i],
                       .tasks = variant.tasks,
                       .scratch_bytes = variant.scratch_bytes,
                       .buffers = table.buffers_of(launch),
                       .after = steps_before_launch[launch.after],
                       .checks = checks_of(launch.kernel),
                       .kernel = static_cast<int>(i)});
    }
  }
  return {std::move(steps), table.arena_offsets(), plan.arena_bytes};
}

}  // namespace hagane::codegen
