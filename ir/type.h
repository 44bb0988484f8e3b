#pragma once

#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"

namespace hagane::ir {

using Shape = std::vector<Expr>;
using Axes = std::vector<int64_t>;

inline constexpr int kMaxRank = 16;

/// The type of a Graph value. Values have no layout: where one lies in memory, it is row-major and dense.
struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

Expr element_count(const Shape& shape);
Expr byte_count(const TensorType& type);
Shape row_major_strides(const Shape& shape);

/// The axes in [begin, end).
Axes axis_range(int64_t begin, int64_t end);
Axes inverse_permutation(const Axes& axes);

/// "[0, 2]"
std::string to_string(const Axes& axes);
/// "[32, s0]"
std::string to_string(const Shape& shape, std::span<const std::string> symbol_names = {});
/// "f32[32, s0]"
std::string to_string(const TensorType& type, std::span<const std::string> symbol_names = {});

}  // namespace hagane::ir

HAGANE_FORMAT_AS_STRING(hagane::ir::TensorType);
