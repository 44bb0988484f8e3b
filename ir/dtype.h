#pragma once

#include <hagane/dtype.h>

#include <array>
#include <optional>

#include "ir/diagnostics.h"

namespace hagane::ir {

inline constexpr std::array kAllDTypes = {DType::Bool,    DType::UInt8,  DType::Int8,    DType::Int16,
                                          DType::Int32,   DType::Int64,  DType::Float16, DType::BFloat16,
                                          DType::Float32, DType::Float64};

constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_floating_point(dtype); }
constexpr bool is_signed_integer(DType dtype) { return is_integer(dtype) && dtype != DType::UInt8; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// The dtype that arithmetic on `dtype` is carried out in: float32 for the 16-bit floats.
constexpr DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

/// The dtype that a scan carries its running value in: one size up for floats, as in PyTorch.
constexpr DType scan_dtype(DType dtype) { return dtype == DType::Float32 ? DType::Float64 : compute_dtype(dtype); }

std::optional<DType> parse_dtype(std::string_view name);

}  // namespace hagane::ir

HAGANE_FORMAT_AS_STRING(hagane::DType);
