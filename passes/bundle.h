#pragma once

#include <cstdint>
#include <vector>

namespace hagane::passes {

/// One launch of a map for several sets of buffers, its members, none of which needs or disturbs another. Where they
/// differ in a length or in the index of a lone element, the kernel has a symbol, numbered after all the others. It has
/// no other symbols, and cannot fail. A bundle of one member, which may be any kernel but a call, shares its code with
/// other launches.
struct Bundle {
  int first_symbol;
  std::vector<std::vector<int64_t>> members;  // the values of those symbols for each

  /// With zeros for the other symbols.
  std::vector<std::vector<int64_t>> symbols_of_members() const {
    std::vector<std::vector<int64_t>> all = members;
    for (std::vector<int64_t>& symbols : all) symbols.insert(symbols.begin(), first_symbol, 0);
    return all;
  }
};

}  // namespace hagane::passes
