#pragma once

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/team.h"

/// How a kernel without tiles runs on a GPU. Consecutive threads go along the axis that lies together in memory.
namespace hagane::codegen::gpu {

/// Each thread has `unroll` vectors of `lanes` points, along the last of the axes.
struct MapSchedule {
  AxisList axes;
  int lanes = 1;
  int unroll = 1;
  int threads = 256;
  int read_axis = -1;  // another one along which a large operand lies together, if there is any
};

/// Each row has a team of threads, in each of its pieces. If the team's threads are neighbours, vectors go along the
/// last inner axis, and else along the last outer one.
struct RowSchedule {
  AxisList outer;
  AxisList inner;
  int lanes = 1;
  Teams teams;
  int unroll = 1;       // vectors that a thread takes at a time. If that is all of its share, they stay in registers
  ir::Expr pieces = 1;  // each has a block of its own
};

/// Without `vectors`, there is one lane.
MapSchedule choose_map(const ir::Kernel& kernel, ir::AxisSet axes, bool vectors, Lowering& lowering);
RowSchedule choose_rows(const ir::Kernel& kernel, Lowering& lowering);
/// One thread goes through each row in order.
RowSchedule choose_serial_rows(const ir::Kernel& kernel, Lowering& lowering);

/// How many blocks are to share each row, if whole rows would make `blocks` with `steps` for each thread.
ir::Expr choose_pieces(const ir::Expr& blocks, const ir::Expr& steps, Lowering& lowering);

/// The least power of two from `low` to `high` that is at least `count`, or else `high`.
int power_of_two(int64_t count, int low, int high);

}  // namespace hagane::codegen::gpu
