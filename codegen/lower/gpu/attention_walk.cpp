#include "codegen/lower/gpu/attention_walk.h"

#include <limits>

#include "codegen/lower/gpu/points.h"

namespace hagane::codegen::gpu {

using ir::Expr;
using ir::Op;
using ir::loop::Value;
using Depth = SharedTile::Depth;

BandVariables::BandVariables(const Bands& initial) {
  for (const Band& band : initial) variables_.emplace_back(band.begin(), band.end());
}

Bands BandVariables::get() const {
  Bands bands(variables_.size());
  for (size_t band = 0; band < bands.size(); ++band) {
    for (const Variable& fragment : variables_[band]) bands[band].push_back(fragment.get());
  }
  return bands;
}

void BandVariables::set(const Bands& bands) const {
  for (size_t band = 0; band < bands.size(); ++band) {
    for (size_t i = 0; i < bands[band].size(); ++i) variables_[band][i].set(bands[band][i]);
  }
}

Walk::Walk(ir::loop::Builder& emit, const Attention& attention, const WalkSchedule& schedule)
    : emit_(&emit),
      attention_(&attention),
      schedule_(&schedule),
      products_(emit, attention.dtype, schedule.tf32),
      thread_(emit.thread()),
      point_(emit, *attention.kernel),
      scale_(Number(emit, point_.value(attention.scale)).cast(DType::Float32)) {
  const Expr batches = attention.batches();
  const Expr blocks = ceil_div(attention.extent(owned_axis()), schedule.rows());
  tasks_ = batches * blocks * schedule.parts;
  const Expr task = emit.task(tasks_);
  const Expr walk = floor_div(task, schedule.parts);
  part_ = mod(task, schedule.parts);
  batch_ = emit.variable(emit.evaluate(schedule.by_length ? mod(walk, batches) : floor_div(walk, blocks)), batches);
  Expr block = schedule.by_length ? floor_div(walk, batches) : mod(walk, blocks);
  if (attention.causal && owns_queries()) block = blocks - 1 - block;  // the longest walks start first
  first_ = emit.variable(emit.evaluate(block), blocks) * schedule.rows();
  point_ = point_.at(attention.batch, batch_);

  for (const Attention::Matrix& matrix : schedule.owned) {
    owned_.emplace_back(emit, attention.dtype, schedule.rows(), attention.padded_columns(matrix));
    copy(matrix, first_, owned_.back());
  }
  emit.commit_copies();
  for (const Attention::Matrix& matrix : schedule.passed)
    passed_.emplace_back(emit, attention.dtype, schedule.tile, attention.padded_columns(matrix), 2);
}

Expr Walk::row(int band, int which) const {
  const Expr quad = floor_div(mod(thread_, ir::loop::kWarpThreads), 4);
  return first_ + warp_start() + band * kBandRows + which * kBandRows / 2 + quad;
}

Value Walk::exists(int axis, const Expr& row) const {
  const Expr& extent = attention_->extent(axis);
  const bool whole = divide_exactly(extent, axis == owned_axis() ? schedule_->rows() : schedule_->tile).has_value();
  return whole ? Value() : below(*emit_, row, extent);
}

Point Walk::at_row(int band, int which) const {
  return point_.only_if(exists(owned_axis(), row(band, which))).at({owned_axis()}, row(band, which));
}

Point Walk::at_columns(const Point& point, int axis, const Expr& first, int lanes) const {
  const Expr& extent = attention_->extent(axis);
  const Value any = axis == passed_axis() ? exists(axis, first) : below(*emit_, first, extent);
  return point.only_if(any).at({axis}, lanes == 1 ? Lanes{first} : lanes_below(*emit_, first, lanes, extent));
}

Number Walk::read(Point point, int value) const {
  const Value found = point.vector(value);
  const Value mask = point.mask(found.type.lanes);
  if (!mask || attention_->kernel->body[value].kind == ir::Instruction::Kind::Load) return {*emit_, found};
  return {*emit_, emit_->apply(Op::Select, {mask, found, emit_->constant({found.type.dtype, 0})})};
}

/// Zero if the matrix does not lie in memory in aligned runs of 4 bytes or more.
int Walk::asynchronous_lanes(const Attention::Matrix& matrix) const {
  const ir::Instruction& load = attention_->kernel->body[matrix.value];
  if (load.kind != ir::Instruction::Kind::Load || stride_of(load.index, matrix.columns) != Expr(1)) return 0;
  const Expr start = load.index - attention_->kernel->variable(matrix.columns);
  for (int bytes = ir::loop::kWidestAccess; bytes >= 4; bytes /= 2) {
    const int lanes = bytes / element_size(load.dtype);
    if (divide_exactly(start, lanes) && divide_exactly(attention_->extent(matrix.columns), lanes)) return lanes;
  }
  return 0;
}

void Walk::copy(const Attention::Matrix& matrix, const Expr& first, const SharedTile& tile) const {
  const ir::Instruction& load = attention_->kernel->body[matrix.value];
  const int asynchronous = asynchronous_lanes(matrix);
  const int lanes = asynchronous > 0 ? asynchronous : tile.piece();
  tile.deal(lanes, [&](const Expr& row, const Expr& column, Value dealt) {
    emit_->if_any(dealt ? dealt : emit_->constant({DType::Bool, true}), [&] {
      const Point line = point_.only_if(exists(matrix.rows, first + row)).at({matrix.rows}, first + row);
      if (asynchronous == 0)
        return tile.store(row, column, read(at_columns(line, matrix.columns, column, lanes), matrix.value).value());
      Point start = at_columns(line, matrix.columns, column, 1);
      tile.copy_async(row, column, emit_->buffer(load.buffer), start.locate(load.index), lanes, start.condition());
    });
  });
}

void Walk::load_owned() {
  emit_->await_copies(1);
  emit_->barrier();
  for (const SharedTile& tile : owned_) {
    std::vector<Value>& fragments = fragments_.emplace_back();
    for (int step = 0; step < tile.columns(); step += fragment_depth(tile.dtype())) {
      for (int band = 0; band < schedule_->bands; ++band)
        fragments.push_back(tile.left_fragment(Depth::AlongRows, warp_start() + band * kBandRows, step));
    }
  }
}

Value Walk::concerns_warp(const Step& step) const {
  const Expr first = first_ + warp_start();
  Value seen;
  if (attention_->causal && schedule_->rows() > schedule_->tile) {
    seen = owns_queries() ? below(*emit_, step.first, first + warp_rows())
                          : below(*emit_, first, step.first + schedule_->tile);
  }
  const Value both_hold = both(*emit_, seen, exists(owned_axis(), first));
  return both_hold ? both_hold : emit_->constant({DType::Bool, true});
}

void Walk::run(const Body& body, const Body& fetch) {
  const int tile = schedule_->tile;
  const Expr& extent = attention_->extent(passed_axis());
  Expr begin = attention_->causal && !owns_queries() ? floor_div(first_, tile) : 0;
  Expr end = ceil_div(attention_->causal && owns_queries() ? min(extent, first_ + schedule_->rows()) : extent, tile);
  if (schedule_->parts > 1) {
    const Expr share = ceil_div(end - begin, schedule_->parts);
    begin += part_ * share;
    end = min(end, begin + share);
  }
  const auto step_at = [&](const Expr& number) { return Step{(begin + number) * tile, mod(number, 2)}; };
  const auto start_copies = [&](const Expr& number) {
    emit_->if_less(number, end - begin, [&] {
      const Step step = step_at(number);
      for (int i = 0; i < std::ssize(passed_); ++i) copy(schedule_->passed[i], step.first, this->tile(step, i));
      if (fetch) fetch(step);
    });
    emit_->commit_copies();
  };

  start_copies(0);
  if (schedule_->in_registers) load_owned();
  emit_->loop(max(end - begin, 0), [&](const Expr& number) {
    // Past the barrier this step's tiles are whole, and no warp still reads those of the step before.
    emit_->await_copies(0);
    emit_->barrier();
    start_copies(number + 1);
    emit_->if_any(concerns_warp(step_at(number)), [&] { body(step_at(number)); });
  });
  emit_->await_copies(0);
}

Bands Walk::dots(const Step& step, int matrix) const {
  const auto left = [&](int band, int depth) {
    if (!schedule_->in_registers)
      return owned_[matrix].left_fragment(Depth::AlongRows, warp_start() + band * kBandRows, depth);
    return fragments_[matrix][depth / fragment_depth(attention_->dtype) * schedule_->bands + band];
  };
  return products_.times_transpose(schedule_->bands, left, tile(step, matrix));
}

Bands Walk::scores(const Step& step, Bands dots) const {
  for (int band = 0; band < schedule_->bands; ++band) {
    for (int i = 0; i < std::ssize(dots[band]); ++i) {
      Number& fragment = dots[band][i];
      fragment = fragment * scale_;
      if (attention_->bias < 0) continue;
      const Expr column = step.first + i * kFragmentColumns + member() * 2;
      const auto bias = [&](int which) {
        return emit_->cast(at_columns(at_row(band, which), passed_axis(), column, 2).vector(attention_->bias),
                           DType::Float32);
      };
      const std::array rows = {bias(0), bias(1)};
      fragment = fragment + Number(*emit_, emit_->shuffle(rows[0], rows[1], {0, 1, 2, 3}));
    }
  }
  return dots;
}

/// Whether the warp has anything to mask at this step. Null if it never has.
Value Walk::has_edge(const Step& step) const {
  const Expr last = step.first + schedule_->tile - 1;
  const Value whole = exists(passed_axis(), last);
  const Value ragged = whole ? emit_->apply(Op::Not, {whole}) : Value();
  if (!attention_->causal) return ragged;
  const Expr first = first_ + warp_start();
  const auto [query, key] = owns_queries() ? std::pair(first, last) : std::pair(step.first, first + warp_rows() - 1);
  const Value diagonal = emit_->apply(Op::Lt, {emit_->evaluate(query), emit_->evaluate(key)});
  return ragged ? emit_->apply(Op::Or, {ragged, diagonal}) : diagonal;
}

/// For each lane, a number that exceeds the start of its fragment within the tile just where the lane's column comes
/// before the `limit` of its row.
Number Walk::columns_before(const Step& step, int band, const std::function<Expr(const Expr&)>& limit) const {
  const auto count = [&](int which) {
    const Expr within = max(min(limit(row(band, which)) - step.first, schedule_->tile), 0);
    return emit_->cast(emit_->evaluate(within - member() * 2), DType::Int32);
  };
  const std::array rows = {count(0), count(1)};
  const Number odd = Number(*emit_, emit_->ramp(DType::Int32, 4)) & 1;
  return Variable(Number(*emit_, emit_->shuffle(rows[0], rows[1], {0, 0, 1, 1})) - odd).get();
}

Bands Walk::masked(const Step& step, const Bands& scores) const {
  const Value edge = has_edge(step);
  if (!edge) return scores;
  const Expr& extent = attention_->extent(passed_axis());
  const bool causal = attention_->causal;
  const BandVariables result(scores);
  emit_->if_any(edge, [&] {
    Bands bands = scores;
    for (int band = 0; band < schedule_->bands; ++band) {
      const Number end = columns_before(
          step, band, [&](const Expr& own) { return causal && owns_queries() ? min(own + 1, extent) : extent; });
      const Number begin = causal && !owns_queries() ? columns_before(step, band, std::identity()) : end.like(0);
      for (int i = 0; i < std::ssize(bands[band]); ++i) {
        const Number hidden = (end <= i * kFragmentColumns) | (begin > i * kFragmentColumns);
        bands[band][i] = select(hidden, -std::numeric_limits<float>::infinity(), bands[band][i]);
      }
    }
    result.set(bands);
  });
  return result.get();
}

void Walk::store(const ir::Store& store, int axis, const Bands& sums) const {
  for (int band = 0; band < schedule_->bands; ++band) {
    products_.for_each_run(sums[band], [&](int which, const Expr& column, Number values) {
      Point point = at_columns(at_row(band, which), axis, column, values.lanes());
      point.define(store.value, values.cast(attention_->dtype).value());
      point.store(store);
    });
  }
}

}  // namespace hagane::codegen::gpu
