#include "passes/fusion/lift_offsets.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Kernel;

/// So few versions of a kernel are quick to compile.
constexpr size_t kMostVersions = 8;

/// A kernel, with the offset that all its accesses to each of its buffers have in common.
struct Member {
  int kernel;
  std::vector<int> buffers;
  std::vector<int64_t> offsets = {};
};

bool has_offset(const Kernel& kernel) {
  const auto starts_within = [](const auto& access) { return access.buffer >= 0 && access.index.constant() > 0; };
  return std::ranges::any_of(kernel.body, starts_within) || std::ranges::any_of(kernel.stores, starts_within);
}

/// Takes the offsets out of a kernel that has its own list of buffers.
std::vector<int64_t> remove_offsets(Kernel& kernel) {
  std::vector<int64_t> offsets(kernel.buffers.size(), INT64_MAX);
  for_each_access(kernel, [&](const auto& access) {
    if (access.buffer >= 0)
      offsets[access.buffer] = std::clamp<int64_t>(access.index.constant(), 0, offsets[access.buffer]);
  });
  for_each_access(kernel, [&](auto& access) {
    if (access.buffer >= 0) access.index = access.index - offsets[access.buffer];
  });
  return offsets;
}

std::map<std::string, std::vector<Member>> group_by_pattern(const KernelGraph& graph) {
  std::map<std::string, std::vector<Member>> groups;
  for (int id = 0; id < std::ssize(graph.kernels); ++id) {
    const FusedKernel& fused = graph.kernels[id];
    if (fused.bundle) id += static_cast<int>(fused.bundle->members.size()) - 1;
    if (fused.bundle || !has_offset(fused.kernel) || !suits_a_bundle(fused.kernel)) continue;
    Kernel pattern = fused.kernel;
    Member member = {id, localize_buffers(pattern, graph.buffers)};
    member.offsets = remove_offsets(pattern);
    groups[to_string(pattern, /*origins=*/false)].push_back(std::move(member));
  }
  return groups;
}

void lift(const std::vector<Member>& group, int first_symbol, KernelGraph& graph) {
  for (const Member& member : group) graph.kernels[member.kernel].bundle = Bundle{first_symbol, {{}}};
  int symbol = first_symbol;
  for (size_t buffer = 0; buffer < group[0].buffers.size(); ++buffer) {
    if (std::ranges::all_of(group, [&](const Member& it) { return it.offsets[buffer] == group[0].offsets[buffer]; }))
      continue;
    for (const Member& member : group) {
      FusedKernel& fused = graph.kernels[member.kernel];
      fused.bundle->members[0].push_back(member.offsets[buffer]);
      for_each_access(fused.kernel, [&](auto& access) {
        if (access.buffer == member.buffers[buffer]) access.index += Expr::symbol(symbol) - member.offsets[buffer];
      });
    }
    ++symbol;
  }
  graph.hints.resize(std::max<size_t>(graph.hints.size(), symbol));
}

}  // namespace

void lift_offsets(KernelGraph& graph) {
  const int first_symbol = static_cast<int>(graph.hints.size());
  for (const auto& [pattern, group] : group_by_pattern(graph)) {
    std::set<std::vector<int64_t>> versions;
    for (const Member& member : group) versions.insert(member.offsets);
    if (versions.size() > kMostVersions) lift(group, first_symbol, graph);
  }
}

}  // namespace hagane::passes
