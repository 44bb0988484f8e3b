#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace hagane::codegen {

/// A hash that is wide enough to stand for what was hashed.
struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  auto operator<=>(const Digest&) const = default;
};

Digest digest(std::string_view bytes);

/// 32 hexadecimal digits.
std::string to_string(const Digest& digest);

}  // namespace hagane::codegen
