#include "codegen/lower/tiles.h"

#include "codegen/lower/lookahead.h"
#include "codegen/lower/panels.h"
#include "codegen/lower/tile_draft.h"
#include "ir/position.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using ir::loop::Local;
using ir::loop::Value;

/// How many strips of rows are packed at a time: enough that whole cache lines of a transposed operand are used.
constexpr int64_t kPackedStrips = 8;
constexpr int64_t kLongestUnrolledRun = 3;
/// In the body of the innermost loop. Counting takes no time of its own, unless another thread shares the core.
constexpr int64_t kUnrolledProducts = 48;
constexpr int64_t kMostUnrolledSteps = 4;

/// Piece number `index` of a stretch that is cut every `size`.
Stretch piece(const Stretch& whole, const Expr& size, const Expr& index) {
  return {whole.start + index * size, min(size, whole.length - index * size)};
}

class Tiles {
 public:
  Tiles(const ir::Kernel& kernel, const TileSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        rows_(schedule.rows),
        columns_(schedule.columns),
        dot_(find_dot(kernel)),
        m_(count(rows_.axes)),
        n_(count(columns_.axes)),
        runs_(count(schedule.runs)),
        steps_(ceil_div(count(schedule.steps), schedule.group)),
        packed_strips_(rows_.packing == Side::Packing::Straight ? 1 : kPackedStrips),
        pass_grid_{max(ceil_div(runs_, schedule.run_block), 1), max(ceil_div(steps_, schedule.step_block), 1)},
        task_grid_{count(schedule.batch), ceil_div(m_, rows_.block), ceil_div(n_, columns_.block)},
        passes_(ir::element_count(pass_grid_)),
        emit_(kernel.buffers),
        sums_(emit_.scratch(kernel.body[dot_].dtype, waiting_rows() * columns_.block)) {
    if (rows_.packing != Side::Packing::None) row_panels_.emplace(emit_, kernel, schedule, rows_, packed_strips_);
    if (columns_.packing != Side::Packing::None)
      column_panels_.emplace(emit_, kernel, schedule, columns_, columns_.block / columns_.tile);
  }

  ir::loop::Function lower() && {
    const Expr tasks = ir::element_count(task_grid_);
    const Expr task = emit_.task(tasks);
    emit_.loop(passes_, [&](const Expr& pass) {
      if (schedule_.prefetch) {
        // A thread mostly goes on with the next task.
        const Expr next = min(task * passes_ + pass + 1, tasks * passes_ - 1);
        const Expr number = emit_.variable(emit_.evaluate(next), tasks * passes_);
        const Block coming = block_at(floor_div(number, passes_), mod(number, passes_));
        lookahead_.emplace(emit_, kernel_, schedule_, coming.batch, coming.panels, coming.depth);
      }
      multiply_block(block_at(task, pass));
    });
    return std::move(emit_).finish(tasks);
  }

 private:
  /// What a task multiplies in one pass. A strip is one tile high, and a panel one tile wide.
  struct Block {
    Point batch;
    Expr column_block;
    Stretch strips;
    Stretch panels;
    Expr pass;
    Depth depth;
  };

  Expr count(const AxisList& axes) const { return ir::element_count(extents(kernel_, axes)); }

  /// How many rows of sums wait in scratch: a strip, or the whole block if the depth takes several passes.
  int64_t waiting_rows() const {
    if (schedule_.finishes_tiles) return 0;
    return passes_ == 1 ? rows_.tile : rows_.block;
  }

  Block block_at(const Expr& task, const Expr& pass) {
    const ir::Position place = ir::unflatten(task, task_grid_);
    const ir::Position depth = ir::unflatten(pass, pass_grid_);
    return {.batch = Point(emit_, kernel_).at(schedule_.batch, place[0]),
            .column_block = place[2],
            .strips = piece({0, ceil_div(m_, rows_.tile)}, rows_.block / rows_.tile, place[1]),
            .panels = piece({0, ceil_div(n_, columns_.tile)}, columns_.block / columns_.tile, place[2]),
            .pass = pass,
            .depth = {piece({0, runs_}, schedule_.run_block, depth[0]),
                      piece({0, steps_}, schedule_.step_block, depth[1])}};
  }

  void multiply_block(const Block& block) {
    if (column_panels_) column_panels_->pack(block.batch, block.panels, block.depth);
    emit_.loop(row_panels_ ? ceil_div(block.strips.length, packed_strips_) : 1, [&](const Expr& number) {
      const Stretch group = row_panels_ ? piece(block.strips, packed_strips_, number) : block.strips;
      if (row_panels_) row_panels_->pack(block.batch, group, block.depth);
      emit_.loop(group.length, [&](const Expr& i) { multiply_strip(block, group.start + i, i); });
    });
  }

  /// The height of each of the last two strips, if they share their rows evenly. Otherwise the last would have too few
  /// sums to keep the multipliers busy.
  std::optional<int> shared_height() const {
    if (row_panels_ || !m_.is_constant() || m_.constant() < rows_.tile) return std::nullopt;
    const auto rest = static_cast<int>(m_.constant() % rows_.tile);
    const bool is_idle = rest > 0 && rest * columns_.tile < kChainsInFlight * schedule_.lanes;
    return is_idle && (rows_.tile + rest) % 2 == 0 ? std::optional((rows_.tile + rest) / 2) : std::nullopt;
  }

  void multiply_strip(const Block& block, const Expr& strip, const Expr& row_panel) {
    const Expr sums = passes_ == 1 ? 0 : (strip - block.strips.start) * rows_.tile * columns_.block;
    const auto multiply = [&](const Expr& first, int height, bool may_overhang) {
      std::vector<Point> rows;
      rows.reserve(height);
      for (int row = 0; row < height; ++row)
        rows.push_back(block.batch.at(rows_.axes, may_overhang ? min(first + row, m_ - 1) : first + row));
      emit_.loop(block.panels.length, [&](const Expr& panel) { multiply_tile(block, rows, row_panel, panel, sums); });
    };

    // The last strip has a lower tile of its own, unless repeating its last row wastes next to nothing. An epilogue
    // that works in place must not see a row twice.
    const Expr first = strip * rows_.tile;
    const Expr rest = mod(m_, rows_.tile);
    Stretch rows = {first, min(rows_.tile, m_ - first)};
    if (const std::optional<int> low = shared_height()) {
      const Expr whole = floor_div(m_, rows_.tile) - 1;
      const Expr late = whole * rows_.tile + (strip - whole) * *low;
      rows = {min(first, late), max(min(rows_.tile, *low + (whole - strip) * rows_.tile), *low)};
      emit_.if_less(strip, whole, [&] { multiply(first, rows_.tile, false); }, [&] { multiply(late, *low, false); });
    } else if (rest == 0 || (!schedule_.finishes_tiles && prove_le(64 * (rows_.tile - rest), m_))) {
      multiply(first, rows_.tile, rest != 0);
    } else {
      const bool exact = rest.is_constant();
      const int height = exact ? static_cast<int>(rest.constant()) : rows_.tile / 2;
      emit_.if_less(
          first + height, m_, [&] { multiply(first, rows_.tile, !exact); }, [&] { multiply(first, height, !exact); });
    }
    if (!schedule_.finishes_tiles) emit_.if_less(passes_ - 2, block.pass, [&] { finish_strip(block, rows, sums); });
  }

  void each_step(const Expr& steps, const std::function<void(const Expr&)>& body) {
    if (steps.is_constant() && steps.constant() <= kLongestUnrolledRun) {
      if (lookahead_) lookahead_->advance();
      for (int step = 0; step < steps.constant(); ++step) body(step);
    } else if (lookahead_) {
      emit_.loop(ceil_div(steps, Lookahead::kInterval), [&](const Expr& number) {
        lookahead_->advance();
        const Stretch part = piece({0, steps}, Lookahead::kInterval, number);
        unroll_steps({part.start, divide_exactly(steps, Lookahead::kInterval) ? Lookahead::kInterval : part.length},
                     body);
      });
    } else {
      unroll_steps({0, steps}, body);
    }
  }

  void unroll_steps(const Stretch& steps, const std::function<void(const Expr&)>& body) {
    const int64_t products = rows_.tile * columns_.tile / schedule_.lanes;
    // A product that is not fused with its sum needs a register of its own, and unrolled steps would spill.
    int64_t count = schedule_.group == 1 && is_floating_point(sums_.dtype) ? kMostUnrolledSteps : 1;
    while (count > 1 && (count * products > kUnrolledProducts || !divide_exactly(steps.length, count))) count /= 2;
    emit_.loop(floor_div(steps.length, count), [&](const Expr& number) {
      for (int64_t step = 0; step < count; ++step) body(steps.start + number * count + step);
    });
  }

  void ask_for_results(const std::vector<Point>& rows, const Expr& panel) const {
    for (const Point& row : rows) {
      Point first = row.at(columns_.axes, panel * columns_.tile);
      for (const ir::Store& store : kernel_.stores) {
        const int line = kLineBytes / element_size(kernel_.buffers[store.buffer]);
        for (int column = 0; column < columns_.tile; column += line) first.prefetch(store.buffer, store.index + column);
      }
    }
  }

  Value multiply_add(Value row, Value columns, Value sum) {
    if (schedule_.group == 1) return emit_.multiply_add(row, columns, sum);
    return add_groups(emit_, {{rows_.element, columns_.element}}, row, columns, sum);
  }

  /// The micro-kernel.
  void multiply_tile(const Block& block, const std::vector<Point>& rows, const Expr& row_panel, const Expr& panel,
                     const Expr& strip_sums) {
    const int lanes = schedule_.lanes;
    const int vectors = columns_.tile / lanes;
    const Factor row_factor(emit_, kernel_, schedule_, rows_);
    const Factor column_factor(emit_, kernel_, schedule_, columns_);
    emit_.set_origin(kernel_.body[dot_].origin);
    if (schedule_.prefetch_results) ask_for_results(rows, block.panels.start + panel);
    std::vector<Local> tile(rows.size() * vectors);
    for (Local& sum : tile) sum = emit_.local(emit_.constant({sums_.dtype, 0}, lanes));

    emit_.loop(block.depth.runs.length, [&](const Expr& run) {
      each_step(block.depth.steps.length, [&](const Expr& step) {
        const auto in_run = [&](const Point& point) { return point.at(schedule_.runs, block.depth.runs.start + run); };
        const Expr deep = block.depth.steps.start + step;
        std::vector<Value> columns(vectors);
        for (int vector = 0; vector < vectors; ++vector) {
          const Lanes read = {(block.panels.start + panel) * columns_.tile + vector * lanes, lanes};
          columns[vector] = column_panels_ ? column_panels_->load(panel, run, step, vector * lanes, lanes)
                                           : column_factor.across(in_run(block.batch), deep, read);
        }
        for (int row = 0; row < std::ssize(rows); ++row) {
          const Value factor = row_panels_
                                   ? row_panels_->load(row_panel, run, step, row, 1)
                                   : row_factor.read(row_factor.along(in_run(rows[row]), schedule_.steps, deep, 1));
          for (int vector = 0; vector < vectors; ++vector) {
            const Local sum = tile[row * vectors + vector];
            emit_.set(sum, multiply_add(factor, columns[vector], emit_.get(sum)));
          }
        }
      });
    });

    if (schedule_.finishes_tiles) return finish_tile(rows, block.panels.start + panel, tile);
    const auto place = [&](int i) {
      return strip_sums + i / vectors * columns_.block + panel * columns_.tile + i % vectors * lanes;
    };
    emit_.if_less(0, block.pass, [&] {
      for (int i = 0; i < std::ssize(tile); ++i) {
        emit_.set(tile[i], emit_.apply(ir::Op::Add, {emit_.get(tile[i]), emit_.load(sums_, place(i), lanes)}));
      }
    });
    for (int i = 0; i < std::ssize(tile); ++i) emit_.store(sums_, place(i), emit_.get(tile[i]));
  }

  void finish(Point point, Value sum) const {
    point.define(dot_, sum);
    for (const ir::Store& store : kernel_.stores) point.value(store.value);
    for (const ir::Store& store : kernel_.stores) point.store(store);
  }

  void finish_tile(const std::vector<Point>& rows, const Expr& panel, const std::vector<Local>& tile) {
    auto sum = tile.begin();
    for (const Point& row : rows) {
      for (int column = 0; column < columns_.tile; column += schedule_.lanes) {
        const Lanes lanes = lanes_below(emit_, panel * columns_.tile + column, schedule_.lanes, n_);
        finish(row.at(columns_.axes, lanes), emit_.get(*sum++));
      }
    }
  }

  void finish_strip(const Block& block, const Stretch& rows, const Expr& strip_sums) {
    const Width width = {schedule_.lanes, columns_.tile % (2 * schedule_.lanes) == 0 ? 2 : 1};
    const Chunk chunk = {block.column_block, columns_.block / width.wide()};
    emit_.loop(rows.length, [&](const Expr& i) {
      const Point row = block.batch.at(rows_.axes, rows.start + i);
      vector_loop(emit_, n_, width, chunk, [&](const Lanes& lanes) {
        const Expr place = strip_sums + (i - block.column_block) * columns_.block + lanes.first;
        finish(row.at(columns_.axes, lanes), emit_.load(sums_, place, lanes.count));
      });
    });
  }

  const ir::Kernel& kernel_;
  const TileSchedule& schedule_;
  const Side& rows_;
  const Side& columns_;
  int dot_;
  Expr m_;
  Expr n_;
  Expr runs_;
  Expr steps_;
  int64_t packed_strips_;
  ir::Shape pass_grid_;
  ir::Shape task_grid_;
  Expr passes_;
  ir::loop::Builder emit_;
  ir::loop::Memory sums_;
  std::optional<Panels> row_panels_;
  std::optional<Panels> column_panels_;
  std::optional<Lookahead> lookahead_;
};

}  // namespace

ir::loop::Function lower_tiles(const ir::Kernel& kernel, const TileSchedule& schedule) {
  return Tiles(kernel, schedule).lower();
}

}  // namespace hagane::codegen
