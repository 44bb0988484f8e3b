#include "passes/plan.h"

#include "passes/collectives.h"
#include "passes/fusion/extract_kernels.h"
#include "passes/fusion/form_bands.h"
#include "passes/fusion/form_bundles.h"
#include "passes/fusion/form_image_bands.h"
#include "passes/fusion/lift_offsets.h"
#include "passes/fusion/merge_kernels.h"
#include "passes/fusion/narrow_buffers.h"
#include "passes/fusion/realize.h"
#include "passes/fusion/split_reductions.h"
#include "passes/fusion/unroll_windows.h"
#include "passes/memory/order_kernels.h"
#include "passes/memory/place_buffers.h"
#include "passes/memory/share_memory.h"

namespace hagane::passes {
namespace {

std::string describe(const Placement& placement) {
  switch (placement.space) {
    case Placement::Space::Input: return fmt::format("input {}", placement.index);
    case Placement::Space::Output: return fmt::format("output {}", placement.index);
    case Placement::Space::Band: return fmt::format("the piece's memory + {}", placement.offset);
    default: return fmt::format("arena + {}", placement.offset);
  }
}

std::string describe_buffers(const Launch& launch) {
  const size_t count = launch.kernel.buffers.size();
  std::string text;
  for (size_t i = 0; i < launch.buffers.size(); ++i) {
    if (const std::optional<Bundle>& bundle = launch.bundle; bundle && i % count == 0) {
      text += fmt::format("member {} of {}", i / count + 1, bundle->members.size());
      int symbol = bundle->first_symbol;
      for (const int64_t value : bundle->members[i / count]) text += fmt::format(", s{} = {}", symbol++, value);
      text += "\n";
    }
    text += fmt::format("b{}: {} t{} in {}\n", i % count, launch.kernel.buffers[i % count], launch.values[i],
                        describe(launch.buffers[i]));
  }
  return text;
}

}  // namespace

Plan plan(const ir::Graph& graph, Processor processor) {
  const bool on_cpu = processor == Processor::Cpu;
  KernelGraph kernels = extract_kernels(graph, choose_realized(graph, processor));
  chain_collectives(kernels);
  merge_kernels(kernels);
  narrow_buffers(kernels);
  if (on_cpu) split_reductions(kernels);
  overlap_collectives(kernels);
  order_kernels(kernels);
  if (on_cpu) form_bands(kernels);
  if (on_cpu) form_image_bands(kernels, static_cast<int>(graph.symbols.size()));
  const std::vector<int> owners = share_memory(kernels);
  if (on_cpu) unroll_windows(kernels);
  form_bundles(kernels, owners);
  if (on_cpu) lift_offsets(kernels);
  return place_buffers(std::move(kernels), owners);
}

std::string to_string(const Plan& plan) {
  std::string text = fmt::format("# {} kernels, {} bytes of arena\n", plan.launches.size(), plan.arena_bytes);
  for (size_t id = 0; id < plan.launches.size(); ++id) {
    const Launch& launch = plan.launches[id];
    text += fmt::format("\nkernel {}, after the first {}\n", id, launch.after);
    if (const std::optional<Band>& band = launch.band) {
      text += fmt::format("starts a band of {} kernels over s{} < {}, s{} < {} in {} strands\n", band->kernels,
                          band->first_symbol, band->batches, band->first_symbol + 1, band->blocks, band->strands);
    }
    text += describe_buffers(launch);
    for (const std::string& refusal : launch.refusals) text += fmt::format("not fused with {}\n", refusal);
    text += to_string(launch.kernel);
  }
  return text;
}

}  // namespace hagane::passes
