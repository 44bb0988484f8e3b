#include "codegen/distinct_kernels.h"

#include <map>

namespace hagane::codegen {

std::vector<DistinctKernel> group_launches(const passes::Plan& plan,
                                           const std::function<KernelKey(const passes::Launch&)>& key_of) {
  std::vector<DistinctKernel> distinct;
  std::map<KernelKey, size_t> positions;
  for (int launch = 0; launch < std::ssize(plan.launches); ++launch) {
    const auto [entry, is_new] = positions.emplace(key_of(plan.launches[launch]), distinct.size());
    if (is_new) distinct.push_back({.key = entry->first, .kernel = &plan.launches[launch].kernel});
    distinct[entry->second].launches.push_back(launch);
  }
  return distinct;
}

KernelKey key_with_choices(const DistinctKernel& distinct) {
  std::string text = to_string(distinct.key);
  for (const auto& [name, value] : distinct.choices) text += fmt::format("\n{} {}={}", name.size(), name, value);
  return digest(text);
}

std::string heading(const DistinctKernel& distinct) {
  const std::span launches = distinct.launches;
  std::string text = fmt::format("kernel {}", launches.front());
  for (const int launch : launches.subspan(1)) text += fmt::format(", {}", launch);
  return text;
}

}  // namespace hagane::codegen
