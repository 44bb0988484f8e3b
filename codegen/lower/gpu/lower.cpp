#include "codegen/lower/gpu/lower.h"

#include <algorithm>

#include "codegen/lower/blocks/blocks.h"
#include "codegen/lower/gpu/alignment.h"
#include "codegen/lower/gpu/attention.h"
#include "codegen/lower/gpu/contraction.h"
#include "codegen/lower/gpu/scan.h"
#include "codegen/lower/gpu/scatter.h"
#include "codegen/lower/gpu/sort.h"
#include "codegen/lower/gpu/sweep.h"

namespace hagane::codegen::gpu {
namespace {

void lower_by_kind(const ir::Kernel& kernel, Lowering& lowering) {
  switch (kernel.kind) {
    case ir::Kernel::Kind::Contraction: return lower_contraction(kernel, lowering);
    case ir::Kernel::Kind::Scatter: return lower_scatter(kernel, lowering);
    case ir::Kernel::Kind::Scan: return lower_scan(kernel, lowering);
    case ir::Kernel::Kind::Sort: return lower_sort(kernel, lowering);
    case ir::Kernel::Kind::Attention: return lower_attention(kernel, lowering);
    default: return lower_sweep(kernel, lowering);
  }
}

}  // namespace

Lowered lower(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints, Decider& decider) {
  if (std::ranges::any_of(kernel.axes, [](const ir::Axis& axis) { return !axis.inner && axis.extent == 0; })) return {};
  Lowering lowering(kernel, target, hints, decider);
  if (kernel.callee) {
    if (kernel.callee->kind == ir::Callee::Kind::Blocks) lowering.add(lower_blocks_for_gpu(kernel, hints));
    return std::move(lowering).finish();
  }
  const std::optional<AlignedKernel> aligned = assume_aligned(kernel, hints);
  if (aligned) lowering.for_sizes(aligned->condition, [&] { lower_by_kind(aligned->kernel, lowering); });
  lowering.for_sizes(aligned ? 1 - aligned->condition : 1, [&] { lower_by_kind(kernel, lowering); });
  return std::move(lowering).finish();
}

}  // namespace hagane::codegen::gpu
