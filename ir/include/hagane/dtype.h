#pragma once

#include <cstdint>
#include <string_view>

namespace hagane {

/// The type of a tensor's elements.
enum class DType : uint8_t { Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64 };

/// Bytes that one element takes in memory.
int element_size(DType dtype);

/// The short name used in messages and in the IR: "bool", "u8", "i64", "bf16", "f32" and so on.
std::string_view to_string(DType dtype);

constexpr bool is_floating_point(DType dtype) { return dtype >= DType::Float16; }

}  // namespace hagane
