// The start of a .npy file, in which NumPy keeps one array.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/dtype.h"

namespace hagane::ir {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// NumPy's name for a dtype, without its byte order. NumPy has no bfloat16.
std::optional<std::string> npy_type_code(DType dtype);

/// All that comes before the elements of a row-major array, whose dtype has such a name.
std::string npy_header(DType dtype, std::span<const int64_t> shape);

}  // namespace hagane::ir
