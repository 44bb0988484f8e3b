#include "passes/fusion/merge_pair.h"

#include <algorithm>

#include "passes/fusion/align_axes.h"
#include "passes/fusion/kernel_builder.h"

namespace hagane::passes {
namespace {

using ir::Instruction;
using ir::Kernel;
using ir::Store;
using Kind = Kernel::Kind;

constexpr size_t kMaxBody = 512;
/// More addresses than this would be spilled, and take LLVM quadratic time to schedule.
constexpr size_t kMaxBuffers = 64;
constexpr size_t kMaxAxes = 32;
constexpr int64_t kLongestCachedRow = 1 << 17;

const Store* find_store(const Kernel& kernel, int buffer) {
  const auto found = std::ranges::find(kernel.stores, buffer, &Store::buffer);
  return found == kernel.stores.end() ? nullptr : &*found;
}

std::optional<ir::Expr> access(const Kernel& kernel, int buffer) {
  if (const Store* store = find_store(kernel, buffer)) return store->index;
  const auto load = std::ranges::find(kernel.body, buffer, &Instruction::buffer);
  return load == kernel.body.end() ? std::nullopt : std::optional(load->index);
}

size_t count_buffers(const Kernel& first, const Kernel& second) {
  std::vector<int> buffers;
  for (const Kernel* kernel : {&first, &second}) {
    for (const Store& store : kernel->stores) buffers.push_back(store.buffer);
    for (const Instruction& load : kernel->body) {
      if (load.buffer >= 0) buffers.push_back(load.buffer);
    }
  }
  std::ranges::sort(buffers);
  return buffers.size() - std::ranges::unique(buffers).size();
}

std::optional<Refusal> refuse_kinds(const KernelGraph& graph, const Kernel& first, const Kernel& second,
                                    bool siblings) {
  if (first.kind == Kind::Call || second.kind == Kind::Call) return "a call runs by itself";
  if (first.kind == Kind::Scatter || second.kind == Kind::Scatter) return "a scatter runs by itself";
  if (first.kind == Kind::Attention || second.kind == Kind::Attention) return "attention runs by itself";
  if (first.kind == Kind::Sort || second.kind == Kind::Sort) return "a sort runs by itself";
  if ((first.kind == Kind::Scan || second.kind == Kind::Scan) && first.kind != Kind::Map && second.kind != Kind::Map)
    return "only maps can share a scan's kernel";
  if (first.body.size() + second.body.size() > kMaxBody) return "the kernel would be too long";
  if (count_buffers(first, second) > kMaxBuffers) return "the kernel would have too many buffers";
  if (first.kind == Kind::Reduction && second.kind == Kind::Reduction &&
      (graph.rows_at_once(first) > 1) != (graph.rows_at_once(second) > 1))
    return "one reduces rows and the other columns";
  if (first.kind != Kind::Contraction && second.kind != Kind::Contraction) return std::nullopt;

  const Kernel& epilogue = first.kind == Kind::Contraction ? second : first;
  if (epilogue.kind != Kind::Map) return "only a map can be a contraction's epilogue";
  if (siblings) return "a contraction takes in only what it feeds or is fed by";
  if (epilogue.fallible()) return "an epilogue cannot report errors";
  const auto replaces_input = [&](const Store& store) {
    return graph.buffers[store.buffer].updates >= 0 && graph.buffers[store.buffer].base < 0;
  };
  if (std::ranges::any_of(epilogue.stores, replaces_input)) return "an input is replaced only after all its readers";
  return std::nullopt;
}

/// The merged domain, if both agree on what a row is. A map covers either every point or every row.
std::optional<std::vector<ir::Axis>> common_axes(const Alignment& alignment,
                                                 const std::array<const Kernel*, 2>& kernels) {
  const int leader = kernels[0]->kind == Kind::Map ? 1 : 0;
  const Kernel& follower = *kernels[1 - leader];
  std::vector<ir::Axis> axes;
  bool covers_points = kernels[leader]->kind != Kind::Contraction;
  bool covers_rows = follower.kind == Kind::Map;
  for (const Alignment::Axis& axis : alignment.axes) {
    if (axis.origin[leader] < 0) return std::nullopt;
    const bool inner = kernels[leader]->axes[axis.origin[leader]].inner;
    const int own = axis.origin[1 - leader];
    covers_points &= own >= 0 && (follower.kind == Kind::Map || follower.axes[own].inner == inner);
    covers_rows &= (own < 0) == inner;
    axes.push_back({axis.extent, inner});
  }
  return covers_points || covers_rows ? std::optional(std::move(axes)) : std::nullopt;
}

std::optional<Refusal> refuse_result(const KernelGraph& graph, const Kernel& merged) {
  for (const Store& store : merged.stores) {
    if (std::ranges::count(merged.body, store.buffer, &Instruction::buffer) > 0) {
      return "one reads elements that the other writes at another point";
    }
    const int base = graph.buffers[store.buffer].base;
    if (base >= 0 && find_store(merged, base) != nullptr) return "one writes over part of the other's result";
    if (base >= 0 && !can_overwrite(merged, store, base)) return "a write in place would overtake a read";
  }
  if (merged.kind == Kind::Reduction && revisits_rows(merged) &&
      graph.estimate(merged, inner_axes(merged)) > kLongestCachedRow / graph.rows_at_once(merged)) {
    return "the rows are too long to stay in cache for a second pass";
  }
  return std::nullopt;
}

}  // namespace

std::variant<Kernel, Refusal> merge_pair(const KernelGraph& graph, const Kernel& first, const Kernel& second,
                                         int shared) {
  const bool siblings = find_store(first, shared) == nullptr;
  if (const auto refusal = refuse_kinds(graph, first, second, siblings)) return *refusal;

  const auto here = access(first, shared);
  const auto there = access(second, shared);
  const auto alignment = here && there ? align_axes({&first, &second}, {*here, *there}) : std::nullopt;
  if (!alignment || alignment->axes.size() > kMaxAxes) return "they go through the buffer in different ways";
  auto axes = common_axes(*alignment, {&first, &second});
  if (!axes) return "their rows differ";

  KernelBuilder builder(first.kind == Kind::Map ? second.kind : first.kind, std::move(*axes));
  KernelCopier from_first(first, alignment->variables[0], builder);
  KernelCopier from_second(second, alignment->variables[1], builder);
  from_first.everything();
  from_second.everything();
  if (from_first.index(*here) != from_second.index(*there)) return "they use different parts of the buffer";
  if (const auto refusal = refuse_result(graph, builder.kernel())) return *refusal;
  return std::move(builder).finish();
}

}  // namespace hagane::passes
