#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "codegen/lower/choices.h"
#include "codegen/lower/target.h"
#include "ir/kernel.h"

/// How a kernel runs on a CPU. A schedule decides speed and the order within sums, and nothing else.
namespace hagane::codegen {

/// Some of a kernel's axes, outermost first, that run as one loop.
using AxisList = std::vector<int>;

/// `unroll` vectors of `lanes` elements are handled at a time.
struct Width {
  int lanes = 1;
  int unroll = 1;

  int wide() const { return lanes * unroll; }
};

/// The narrow dtypes in which one instruction multiplies groups of the two factors of a Dot. A group fills 32 bits.
struct Grouping {
  std::array<DType, 2> elements;

  int size() const { return 4 / element_size(elements[0]); }
};

/// Goes over each row once for each stage of its reductions.
struct SweepSchedule {
  AxisList outer;
  AxisList inner;
  /// The vector axis is the last of `inner` if this is set, and else the last of `outer`.
  bool along_rows = false;
  Width width;
  int64_t task_points = 1;  // roughly how many points of the domain make one task
  /// If not 0, the sums of a task's columns wait in scratch, and all advance by this many points in turn. A wide matrix
  /// is then read along its rows.
  int64_t turn_points = 0;
  /// So many rows go through one pass before any starts the next. The processor can then overlap short rows, each of
  /// which is one long chain of latencies.
  int64_t row_block = 1;
  int prefetch_pass = -1;  // the pass during which the memory of the next row is asked for, if any
  bool cache_rows = true;  // whether a later stage may find values in scratch, or must compute them again
  std::optional<Grouping> grouping = {};  // of a contraction, along its rows
};

/// Goes over a map in squares of as many vectors as they have lanes.
struct SquareSchedule {
  AxisList others = {};
  int read_axis = 0;
  int written_axis = 0;
  std::vector<int> loads = {};  // those that are read along `read_axis` and transposed
  int lanes = 1;
};

/// One factor of a contraction, and the axes of the result that only it varies with.
struct Side {
  enum class Packing : uint8_t {
    None,        // read where it lies
    AlongTile,   // copied into panels with vectors across the tile
    AlongRuns,   // likewise, but read along each run of the depth and transposed in registers
    AcrossRuns,  // like AlongRuns, for a side in which the runs are interleaved, as the taps of a filter are
    Straight,    // only rows: each is copied with vectors along its runs, and stays in one piece
  };

  int value = -1;
  AxisList axes;
  Packing packing = Packing::None;
  int tile = 1;       // how many of its rows or columns stay in registers
  int64_t block = 1;  // how many make one task; a multiple of `tile`
  /// If steps are groups: the dtype in which its elements are multiplied.
  DType element = DType::Bool;
};

/// Multiplies blocks that fit the caches, one tile of registers at a time. The depth is a series of runs along one
/// axis, so that a side whose runs lie apart, as the windows of an image do, can still be read where it lies.
struct TileSchedule {
  AxisList batch;
  AxisList runs;   // the other axes of the depth
  AxisList steps;  // the one that runs go along, if there is any
  Side rows;       // its elements are broadcast
  Side columns;    // its elements are loaded as vectors
  int lanes = 1;
  int group = 1;                  // so many narrow elements along `steps` share a 32-bit word, and make one step
  int64_t run_block = 1;          // one pass over a block takes so many runs,
  int64_t step_block = 1;         // and so many steps of each
  bool prefetch = false;          // whether a pass asks for the columns of the next while it multiplies
  bool prefetch_results = false;  // whether a tile asks for the memory that its epilogue will write
  bool finishes_tiles = false;    // whether the epilogue takes a tile from its registers, and not a strip from scratch
};

ir::Shape extents(const ir::Kernel& kernel, const AxisList& axes);
AxisList axes_in(ir::AxisSet set);
/// In the order in which a scatter, a scan or a sort goes through them, outermost first.
AxisList ordered_inner_axes(const ir::Kernel& kernel);

/// The position of a contraction's Dot.
int find_dot(const ir::Kernel& kernel);

/// The bytes in a row of each register tile that suits a large matmul, the best first.
std::vector<int64_t> panel_widths(const Target& target);

/// The heuristics. `hints` are typical values of the symbols.
SweepSchedule choose_sweep(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                           Decider& decider);
std::optional<SquareSchedule> choose_squares(const ir::Kernel& kernel, const Target& target,
                                             std::span<const int64_t> hints, Decider& decider);
TileSchedule choose_tiles(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                          Decider& decider);

}  // namespace hagane::codegen
