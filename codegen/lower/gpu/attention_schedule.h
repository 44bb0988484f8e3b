#pragma once

#include <vector>

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/warp_products.h"

namespace hagane::codegen::gpu {

/// A Kernel of attention, by the roles of its axes and values.
struct Attention {
  /// A value of the body, with the axes that it varies along beside those of the batch.
  struct Matrix {
    int value = -1;
    int rows = -1;
    int columns = -1;
  };

  explicit Attention(const ir::Kernel& source);

  const ir::Expr& extent(int axis) const { return kernel->axes[axis].extent; }
  ir::Expr batches() const { return count(*kernel, batch); }
  /// Those of a tile of the matrix, in which zeros fill up the last fragment.
  int padded_columns(const Matrix& matrix) const;
  /// Null if nothing needs that result.
  const ir::Store* store_of(int result) const;

  const ir::Kernel* kernel;
  AxisList batch;
  int query, key, depth, width;
  DType dtype;
  bool causal;
  bool backward;
  Matrix q, k, v, g, out;
  int log_sum_exp = -1;
  int scale;
  int bias = -1;
};

/// Each block owns some queries and walks through the keys, or the other way round.
enum class Pass : uint8_t { Forward, QueryGradient, KeyGradients };

struct WalkSchedule {
  Pass pass;
  std::vector<Attention::Matrix> owned;   // each is multiplied by the transpose of
  std::vector<Attention::Matrix> passed;  // the one at its position here
  int warps = 4;
  int bands = 1;             // that each warp owns
  int tile = 64;             // rows that pass by at a time
  int parts = 1;             // blocks that share a walk
  bool in_registers = true;  // whether the owned rows are, or are read from shared memory at each step
  bool by_length = false;    // whether all long walks start before the short ones, or each batch's stay together
  bool tf32 = false;

  int threads() const { return warps * ir::loop::kWarpThreads; }
  int rows() const { return warps * bands * kBandRows; }
};

WalkSchedule schedule_walk(const Attention& attention, Pass pass, const Lowering& lowering);

}  // namespace hagane::codegen::gpu
