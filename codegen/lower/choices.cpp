#include "codegen/lower/choices.h"

#include <algorithm>

namespace hagane::codegen {

int64_t Decider::decide(std::string_view name, int64_t preferred, std::vector<int64_t> options) {
  options.push_back(preferred);
  std::ranges::sort(options);
  options.erase(std::ranges::unique(options).begin(), options.end());
  const auto chosen = choices_.find(name);
  const int64_t value =
      chosen != choices_.end() && std::ranges::binary_search(options, chosen->second) ? chosen->second : preferred;
  std::erase(options, value);
  if (!options.empty()) decisions_.push_back({std::string(name), value, std::move(options)});
  return value;
}

}  // namespace hagane::codegen
