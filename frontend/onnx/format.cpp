#include "frontend/onnx/format.h"

#include <algorithm>
#include <array>

namespace hagane::onnx {
namespace {

constexpr std::array<std::pair<ElementType, DType>, 10> kDTypes = {{{1, DType::Float32},
                                                                    {2, DType::UInt8},
                                                                    {3, DType::Int8},
                                                                    {5, DType::Int16},
                                                                    {6, DType::Int32},
                                                                    {7, DType::Int64},
                                                                    {9, DType::Bool},
                                                                    {10, DType::Float16},
                                                                    {11, DType::Float64},
                                                                    {16, DType::BFloat16}}};

constexpr std::array kNames = {
    "undefined",  "float",        "uint8",          "int8",       "uint16",         "int16",  "int32",     "int64",
    "string",     "bool",         "float16",        "double",     "uint32",         "uint64", "complex64", "complex128",
    "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",  "int4",      "float4e2m1",
    "float8e8m0", "uint2",        "int2",           "float6e2m3", "float6e3m2"};

}  // namespace

std::optional<DType> find_dtype(ElementType type) {
  const auto found = std::ranges::find(kDTypes, type, &std::pair<ElementType, DType>::first);
  return found == kDTypes.end() ? std::nullopt : std::optional(found->second);
}

ElementType element_type(DType dtype) {
  return std::ranges::find(kDTypes, dtype, &std::pair<ElementType, DType>::second)->first;
}

std::string element_type_name(ElementType type) {
  return type >= 0 && type < std::ssize(kNames) ? kNames[type] : fmt::format("number {}", type);
}

}  // namespace hagane::onnx
