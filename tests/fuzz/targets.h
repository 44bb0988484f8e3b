// The parsers, as the fuzzer and the quick tests call them. They are run from the repository's root.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hagane::testing {

using Seeds = std::vector<std::string>;

struct FuzzTarget {
  std::string_view name;
  void (*parse)(const std::string& input);
  /// Sound inputs, from the fixtures and from what the product writes.
  Seeds (*seeds)();
  /// For the fuzzer's dictionary, with spaces between them.
  std::string words = {};

  /// False if the input is refused, as the user's mistake. Any exception from here is a finding.
  bool accepts(const std::string& input) const;
};

std::span<const FuzzTarget> fuzz_targets();
const FuzzTarget& fuzz_target(std::string_view name);

}  // namespace hagane::testing
