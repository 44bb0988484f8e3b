#pragma once

#include <optional>

#include "ir/dtype.h"
#include "ir/expr.h"

namespace hagane::runtime::cuda {

/// A call of cuBLASLt: for each batch, result [rows, columns] = a [rows, depth] times b [depth, columns], plus the
/// bias. Sums are in float32, or in float64 for that dtype, and round once. With no batches it is skipped.
struct Matmul {
  /// It counts in elements, and one of its first two strides is the constant 1.
  struct Matrix {
    int buffer;  // among those of the step
    DType dtype;
    ir::Expr offset = 0;
    ir::Expr row_stride = 1;
    ir::Expr column_stride = 1;
    ir::Expr batch_stride = 0;
  };

  ir::Expr batches = 1;
  ir::Expr rows;
  ir::Expr columns;
  ir::Expr depth;
  Matrix a;
  Matrix b;       // of the dtype of `a`
  Matrix result;  // of that dtype too, or float32. Its column stride is 1
  /// One row, of the result's dtype, for all rows and batches.
  std::optional<Matrix> bias = {};
  bool tf32 = false;
};

}  // namespace hagane::runtime::cuda
