#pragma once

#include <optional>
#include <span>

#include "codegen/lower/gpu/lowering.h"

namespace hagane::codegen::gpu {

/// One factor of a contraction, and the axes of the result that only it varies with.
struct Factor {
  int value = -1;                // before it is widened for the Dot
  std::vector<int> guards = {};  // it is zero unless all of these hold, as in the padding of an image
  AxisList axes = {};
  bool along_depth = false;  // whether it lies together in memory along the depth, or else along `axes`
  int lanes = 1;             // how many elements can be read at once that way
  bool is_copy = false;      // whether those go into shared memory just as they are, without a register
};

/// A contraction as a batch of matrix products. Several axes may make up each side, as they do in a convolution.
struct Product {
  int dot = -1;
  DType staged = DType::Float32;  // what the factors are multiplied as
  AxisList batch = {};
  AxisList depth = {};
  Factor rows = {};
  Factor columns = {};  // the result lies together along these, if along any
};

/// Nothing if the kernel has more to it than tiles can do.
std::optional<Product> as_product(const ir::Kernel& kernel, std::span<const int64_t> hints);

/// The same contraction, with the last axis of the depth cut into sectors if that lets both factors use all of the
/// memory that a step touches. An image lies together along its channels, and the usual weights along their taps.
ir::Kernel interleave_depth(const ir::Kernel& kernel, const Product& product, std::span<const int64_t> hints);

/// How many elements from `index` on, up to `most`, lie side by side and aligned along the last of the axes.
int aligned_lanes(const ir::Kernel& kernel, const ir::Expr& index, const AxisList& axes, int most);

/// The number of a point in the row-major order of the axes.
ir::Expr flat_index(const ir::Kernel& kernel, const AxisList& axes);

/// A map that writes all of a factor, as it is multiplied, at `index` of `buffer`.
ir::Kernel copy_of(const ir::Kernel& kernel, const Product& product, const Factor& factor, int buffer,
                   const ir::Expr& index, const std::vector<DType>& buffers);

/// Where a value of a contraction has been left: as the sum of so many terms, `stride` apart from `index` on.
struct Summands {
  int buffer;
  ir::Expr index;
  ir::Expr count = 1;
  ir::Expr stride = 0;
};

/// What is left of a contraction once the value at `position` is in memory.
ir::Kernel epilogue_of(const ir::Kernel& kernel, const Product& product, int position, const Summands& terms,
                       const std::vector<DType>& buffers);

}  // namespace hagane::codegen::gpu
