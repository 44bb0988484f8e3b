#pragma once

#include <functional>
#include <vector>

#include "codegen/lower/gpu/shared_tile.h"
#include "codegen/lower/number.h"

namespace hagane::codegen::gpu {

inline constexpr int kBandRows = kFragmentRows;

/// Rows of a float32 matrix in the registers of a warp, as the fragments of `multiply_matrices` from left to right.
/// A thread has two columns of each in two rows, and shares those rows with the rest of its quad.
using Band = std::vector<Number>;
using Bands = std::vector<Band>;

/// A value for each of a thread's two rows, in the lanes of a fragment.
Number along_rows(Number rows);

/// Products of matrices on the tensor cores of one warp, where the result of one is a factor of the next.
///
/// Unless TF32 is asked for, a float32 factor is split into two TF32 ones, and three of the four products are taken.
/// Each term is then right to within 2^-19.
class WarpProducts {
 public:
  WarpProducts(ir::loop::Builder& emit, DType factors, bool tf32);

  Bands zeros(int bands, int columns) const;

  /// Gives the `left_fragment` of a band, from a step of the depth.
  using Left = std::function<ir::loop::Value(int band, int step)>;
  Bands times_transpose(int bands, const Left& left, const SharedTile& right) const;

  /// `sums` plus `left`, rounded to the factors' dtype, times `right`. Only `for_each_run` knows the order of the
  /// columns.
  Bands add_product(Bands sums, const Bands& left, const SharedTile& right) const;

  /// Visits what a thread has of such sums, in its first and second row, as runs of neighbouring columns.
  using Run = std::function<void(int row, const ir::Expr& column, Number values)>;
  void for_each_run(const Band& sums, const Run& visit) const;

 private:
  /// A factor or a sum, and what is left of it where factors are split.
  struct Parts {
    ir::loop::Value large;
    ir::loop::Value small = {};
  };

  Parts factor(ir::loop::Value fragment) const;
  Parts factor_of(const Band& band, int step) const;
  std::array<Parts, 2> factors_down(const SharedTile& tile, int column, int step) const;
  void accumulate(Parts& sum, const Parts& left, const Parts& right) const;
  Number total(const Parts& sum) const;

  ir::loop::Builder* emit_;
  DType factors_;
  bool splits_;
  ir::Expr thread_;
  ir::loop::Value zero_;
};

}  // namespace hagane::codegen::gpu
