#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace hagane::codegen {

inline constexpr int64_t kMaxJsonBytes = int64_t{64} << 20;

/// What keeps `text` from being JSON within the limits of docs/limits.md. A tree takes up to thirty times the memory of
/// its text, so this comes first, and builds none.
std::optional<std::string> find_json_fault(std::string_view text);

}  // namespace hagane::codegen
