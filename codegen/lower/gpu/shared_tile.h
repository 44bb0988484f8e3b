#pragma once

#include <array>
#include <functional>

#include "ir/loop_builder.h"

namespace hagane::codegen::gpu {

/// A row-major matrix in shared memory. The 16-byte pieces of each row are permuted, so that neither a row nor the
/// same piece of eight successive rows meets a bank twice. No access may span two pieces.
class SharedTile {
 public:
  /// Takes new scratch for `stages` matrices, and stands for the first. A row is whole pieces.
  SharedTile(ir::loop::Builder& emit, DType dtype, int rows, int columns, int stages = 1);
  /// Lies in `memory`, from element `start`. That may have another dtype, if all accesses are whole elements of both.
  SharedTile(ir::loop::Builder& emit, DType dtype, int rows, int columns, ir::loop::Memory memory, ir::Expr start);

  /// The matrix that lies so many after this one.
  SharedTile stage(const ir::Expr& number) const;
  /// The same memory in plain order, which saves registers if it is only ever read along its rows.
  SharedTile unswizzled() const;

  DType dtype() const { return dtype_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  /// How many elements make a piece.
  int piece() const { return ir::loop::kWidestAccess / element_size(dtype_); }

  /// Deals out the matrix in runs of `lanes` elements, neighbours to neighbouring threads, and calls `body` for each
  /// of this thread's. `exists` is null unless the runs do not go evenly into the threads, and says if there is one.
  using Run = std::function<void(const ir::Expr& row, const ir::Expr& column, ir::loop::Value exists)>;
  void deal(int lanes, const Run& body) const;

  ir::loop::Value load(const ir::Expr& row, const ir::Expr& column, int lanes) const;
  void store(const ir::Expr& row, const ir::Expr& column, ir::loop::Value value, ir::loop::Value mask = {}) const;
  /// See `Builder::copy_async`. Zeros are written where the mask is off, so it cannot stand for `exists`.
  void copy_async(const ir::Expr& row, const ir::Expr& column, ir::loop::Memory buffer, const ir::Expr& index,
                  int lanes, ir::loop::Value mask = {}) const;

  /// Which way the depth of a product runs through the matrix.
  enum class Depth : uint8_t { AlongRows, DownColumns };

  /// The left factor of `multiply_matrices`, for the 16 rows of the product from `first` and for `fragment_depth`
  /// steps from `step`. Both are multiples of those sizes, and the same throughout the warp.
  ir::loop::Value left_fragment(Depth depth, const ir::Expr& first, const ir::Expr& step) const;
  /// Likewise two right factors, for the 8 columns of the product from `first` and for the next 8.
  std::array<ir::loop::Value, 2> right_fragments(Depth depth, const ir::Expr& first, const ir::Expr& step) const;

 private:
  ir::Expr place(const ir::Expr& row, const ir::Expr& column) const;
  ir::loop::Value quarters(Depth depth, const ir::Expr& first, const ir::Expr& step, bool depth_first) const;

  ir::loop::Builder* emit_;
  DType dtype_;
  int rows_;
  int columns_;
  ir::loop::Memory memory_;
  ir::Expr start_;
  ir::Expr thread_;
  bool swizzled_ = true;
};

/// Vectors of one type as one. Their number is a power of two.
ir::loop::Value concatenate(ir::loop::Builder& emit, std::span<const ir::loop::Value> parts);

inline constexpr int kFragmentRows = 16;
inline constexpr int kFragmentColumns = 8;

/// How many steps of the depth one `multiply_matrices` takes. Of its 16 by 8 sums, thread t of the warp has in lane l
/// that of row t / 4 + l / 2 * 8 and column t % 4 * 2 + l % 2.
inline int fragment_depth(DType factors) { return 2 * ir::loop::kWidestAccess / element_size(factors); }

}  // namespace hagane::codegen::gpu
