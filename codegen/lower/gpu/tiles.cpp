#include "codegen/lower/gpu/tiles.h"

#include <algorithm>

#include "codegen/lower/gpu/points.h"
#include "codegen/lower/gpu/sweep.h"
#include "codegen/lower/gpu/tile_feed.h"
#include "codegen/lower/gpu/warp_tile.h"
#include "ir/position.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::loop::kWarpThreads;
using ir::loop::Value;
using Depth = SharedTile::Depth;

constexpr int kMostResultLanes = 8;
/// How many results a thread works on at a time, so that the epilogue's loads are under way together.
constexpr int kResultsAtOnce = 16;
constexpr int kPointsAtOnce = 4;

Depth direction(const Factor& factor) { return factor.along_depth ? Depth::AlongRows : Depth::DownColumns; }

/// The function of one block. With `pieces`, those are the values of the kernel's last axis.
class Tiles {
 public:
  Tiles(const ir::Kernel& kernel, const Product& product, const Tiling& tiling, const Expr& pieces,
        const Lowering& lowering)
      : kernel_(kernel),
        product_(product),
        tiling_(tiling),
        sum_dtype_(ir::compute_dtype(product.staged)),
        all_steps_(ceil_div(count(kernel, product.depth), tiling.depth)),
        steps_(ceil_div(all_steps_, pieces)),
        emit_(lowering.buffers(), tiling.threads()),
        thread_(emit_.thread()),
        batch_(emit_, kernel) {
    place_block(pieces, lowering.hints());
    // The sums take the place of the factors once those are done with.
    const int factors = slots() * stage_elements();
    const int sums = tiling.slices * tiling.rows * tiling.columns * element_size(sum_dtype_);
    memory_ = emit_.scratch(product.staged, std::max(factors, sums / element_size(product.staged)));
  }

  ir::loop::Function lower() && {
    const ir::Position warp =
        ir::unflatten(floor_div(thread_, kWarpThreads),
                      {tiling_.slices, tiling_.rows / tiling_.warp_rows, tiling_.columns / tiling_.warp_columns});
    const auto sums = WarpTile::start(
        emit_, tiling_, product_.staged, {direction(product_.rows), warp[1] * tiling_.warp_rows, tiling_.warp_rows},
        {direction(product_.columns), warp[2] * tiling_.warp_columns, tiling_.warp_columns});
    run_pipeline([&](const Expr& slot) {
      emit_.set_origin(kernel_.body[product_.dot].origin);
      sums->multiply(left(slot), right(slot), warp[0] * tiling_.slice_depth());
    });
    emit_.barrier();
    sums->store(results().stage(warp[0]));
    emit_.barrier();
    run_epilogue();
    return std::move(emit_).finish(tasks_);
  }

 private:
  /// Neighbouring blocks go along the shorter side, so that the larger factor is read from memory once.
  void place_block(const Expr& pieces, std::span<const int64_t> hints) {
    const Expr high = ceil_div(count(kernel_, product_.rows.axes), tiling_.rows);
    const Expr wide = ceil_div(count(kernel_, product_.columns.axes), tiling_.columns);
    const bool by_rows = evaluate(wide, hints) <= evaluate(high, hints);
    const ir::Shape grid = {count(kernel_, product_.batch), pieces, by_rows ? high : wide, by_rows ? wide : high};
    tasks_ = ir::element_count(grid);
    ir::Position place = ir::unflatten(emit_.task(tasks_), grid);
    for (size_t i = 0; i < place.size(); ++i) place[i] = emit_.variable(emit_.evaluate(place[i]), grid[i]);
    batch_ = batch_.at(product_.batch, place[0]);
    if (pieces != 1) batch_ = batch_.at({static_cast<int>(kernel_.axes.size()) - 1}, place[1]);
    first_step_ = place[1] * steps_;
    first_row_ = place[by_rows ? 2 : 3] * tiling_.rows;
    first_column_ = place[by_rows ? 3 : 2] * tiling_.columns;
  }

  bool fetches_all_at_once() const { return steps_.is_constant() && steps_.constant() <= tiling_.stages; }
  int slots() const { return fetches_all_at_once() ? static_cast<int>(steps_.constant()) : tiling_.stages; }
  int stage_elements() const { return (tiling_.rows + tiling_.columns) * tiling_.depth; }

  SharedTile tile_of(const Factor& factor, int size, const Expr& start) {
    if (factor.along_depth) return {emit_, product_.staged, size, tiling_.depth, memory_, start};
    const SharedTile tile(emit_, product_.staged, tiling_.depth, size, memory_, start);
    return tiling_.tensor_cores ? tile : tile.unswizzled();
  }

  SharedTile left(const Expr& slot) { return tile_of(product_.rows, tiling_.rows, slot * stage_elements()); }
  SharedTile right(const Expr& slot) {
    return tile_of(product_.columns, tiling_.columns, slot * stage_elements() + tiling_.rows * tiling_.depth);
  }
  SharedTile results() { return {emit_, sum_dtype_, tiling_.rows, tiling_.columns, memory_, 0}; }

  Expr slot_of(const Expr& step) { return emit_.variable(emit_.evaluate(mod(step, slots())), slots()); }

  /// Brings in the factors of one of the block's steps, if there is such a step, while `meanwhile` runs.
  void fetch(const Expr& step, const std::function<void()>& meanwhile) {
    const Expr number = first_step_ + step;
    const Point batch = batch_.only_if(below(emit_, step, steps_))
                            .only_if(first_step_ == 0 ? Value() : below(emit_, number, all_steps_));
    const Expr start = emit_.variable(emit_.evaluate(number), all_steps_) * tiling_.depth;
    const Expr slot = slot_of(step);
    Feed rows(emit_, kernel_, product_, product_.rows, first_row_);
    Feed columns(emit_, kernel_, product_, product_.columns, first_column_);
    rows.begin(batch, left(slot), start);
    columns.begin(batch, right(slot), start);
    emit_.commit_copies();
    if (meanwhile) meanwhile();
    rows.end(left(slot));
    columns.end(right(slot));
  }

  /// One barrier for each step shows its factors to all, and frees the slot of the step before.
  void run_pipeline(const std::function<void(const Expr&)>& multiply) {
    const int ahead = fetches_all_at_once() ? slots() : slots() - 1;
    emit_.loop(ahead, [&](const Expr& step) { fetch(step, {}); });
    if (fetches_all_at_once()) {
      emit_.await_copies(0);
      emit_.barrier();
      return emit_.loop(steps_, multiply);
    }
    emit_.loop(steps_, [&](const Expr& step) {
      emit_.await_copies(ahead - 1);
      emit_.barrier();
      fetch(step + ahead, [&] { multiply(slot_of(step)); });
    });
    emit_.await_copies(0);
  }

  Value total(const Expr& row, const Expr& column, int lanes) {
    const SharedTile sums = results();
    if (lanes > sums.piece()) {
      const std::array halves = {total(row, column, lanes / 2), total(row, column + lanes / 2, lanes / 2)};
      return concatenate(emit_, halves);
    }
    Value sum = sums.load(row, column, lanes);
    for (int slice = 1; slice < tiling_.slices; ++slice)
      sum = emit_.apply(ir::Op::Add, {sum, sums.stage(slice).load(row, column, lanes)});
    return sum;
  }

  /// The sums have gone through shared memory so that neighbouring threads store neighbouring vectors.
  void run_epilogue() {
    const int share = tiling_.rows * tiling_.columns / tiling_.threads();
    int lanes = 1;
    std::vector<int> stored;
    for (const ir::Store& store : kernel_.stores) {
      const int most =
          std::min({ir::loop::kWidestAccess / element_size(kernel_.buffers[store.buffer]), kMostResultLanes, share});
      lanes = std::max(lanes, aligned_lanes(kernel_, store.index, product_.columns.axes, most));
      stored.push_back(store.value);
    }
    const int per_row = tiling_.columns / lanes;
    const int at_once = std::min(std::min(share, kResultsAtOnce) / lanes, kPointsAtOnce);
    const Items rows(kernel_, product_.rows.axes, 1);
    const Items columns(kernel_, product_.columns.axes, lanes);
    const Expr item = mod(thread_, per_row);
    const Point column = columns.at(emit_, batch_, floor_div(first_column_, lanes) + item);
    emit_.loop(share / lanes / at_once, [&](const Expr& turn) {
      std::vector<Point> points;
      for (int i = 0; i < at_once; ++i) {
        const Expr row = (turn * at_once + i) * (tiling_.threads() / per_row) + floor_div(thread_, per_row);
        points.push_back(rows.at(emit_, column, first_row_ + row));
        points.back().define(product_.dot,
                             emit_.cast(total(row, item * lanes, lanes), kernel_.body[product_.dot].dtype));
      }
      compute_together(kernel_, points, stored);
      for (Point& point : points) {
        for (const ir::Store& store : kernel_.stores) point.store(store);
      }
    });
  }

  const ir::Kernel& kernel_;
  const Product& product_;
  const Tiling& tiling_;
  DType sum_dtype_;
  Expr all_steps_;
  Expr steps_;  // of one block
  ir::loop::Builder emit_;
  Expr thread_;
  Point batch_;
  ir::loop::Memory memory_;
  Expr tasks_;
  Expr first_step_;
  Expr first_row_;
  Expr first_column_;
};

/// Each piece of the depth leaves its sums in a temporary, and a second launch adds them up in order.
void lower_in_pieces(const ir::Kernel& kernel, const Product& product, const Tiling& tiling, const Expr& pieces,
                     Lowering& lowering) {
  AxisList axes = product.batch;
  for (const Factor* side : {&product.rows, &product.columns})
    axes.insert(axes.end(), side->axes.begin(), side->axes.end());
  const Expr results = count(kernel, axes);
  const Summands partials = {lowering.add_temporary(kernel.body[product.dot].dtype, pieces * results),
                             flat_index(kernel, axes), pieces, results};
  ir::Kernel partial = kernel;
  partial.buffers = lowering.buffers();
  partial.axes.push_back({pieces});
  partial.stores = {{partials.buffer, partial.variables().back() * results + partials.index, product.dot}};
  lowering.add(Tiles(partial, product, tiling, pieces, lowering).lower());
  lower_sweep(epilogue_of(kernel, product, product.dot, partials, lowering.buffers()), lowering);
}

}  // namespace

void lower_tiles(const ir::Kernel& kernel, const Product& product, const Tiling& tiling, Lowering& lowering) {
  // Pieces are for the typical sizes. With many more tiles than at those, they would only take memory.
  const Expr tiles = count(kernel, product.batch) * ceil_div(count(kernel, product.rows.axes), tiling.rows) *
                     ceil_div(count(kernel, product.columns.axes), tiling.columns);
  const int64_t plenty = std::max<int64_t>(evaluate(tiles, lowering.hints()) + 1, lowering.target().multiprocessors);
  const Expr splits = tiling.pieces > 1 ? is_less(tiles, plenty) : 0;
  lowering.for_sizes(1 - splits, [&] { lowering.add(Tiles(kernel, product, tiling, 1, lowering).lower()); });
  lowering.for_sizes(splits, [&] { lower_in_pieces(kernel, product, tiling, tiling.pieces, lowering); });
}

}  // namespace hagane::codegen::gpu
