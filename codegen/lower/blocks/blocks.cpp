#include "codegen/lower/blocks/blocks.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "codegen/lower/blocks/elements.h"
#include "codegen/lower/gpu/points.h"
#include "codegen/lower/gpu/team.h"
#include "codegen/lower/partials.h"
#include "codegen/lower/pointwise.h"
#include "codegen/lower/vector_loop.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using ir::NodeId;
using ir::Op;
using ir::Position;
using ir::Shape;
using ir::loop::Value;

constexpr int64_t kPointsOfTask = 16384;
constexpr int kRegistersOfVector = 8;  // that a stage may want for each of the vectors that it has at once
constexpr int kMostThreads = 256;

int64_t power_of_two_for(int64_t count, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

/// The stages of one program. On a GPU the lanes of `width` are threads.
class StageWriter {
 public:
  StageWriter(BlockProgram& program, Width width, std::span<const int64_t> hints)
      : program_(program), emit_(program.emit), body_(program.body), width_(width), hints_(hints) {}

  void run() {
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (!program_.staging.is_stage[id]) continue;
      write_stage(id);
      if (emit_.on_gpu() && id != body_.size() - 1) emit_.barrier();
    }
  }

 private:
  using Step = std::function<void(BlockElements&, const Position&)>;

  /// A stage that is written in the loop of the reduction after it.
  struct Joined {
    NodeId id;
    ir::loop::Memory scratch;
  };

  Width width_along(const Shape& shape) const {
    const int64_t extent = shape.empty() ? 1 : evaluate(shape.back(), hints_);
    const int64_t lanes = power_of_two_for(extent, width_.lanes);
    return {static_cast<int>(lanes), static_cast<int>(power_of_two_for(extent / lanes / 2 + 1, width_.unroll))};
  }

  void in_vectors(const Shape& shape, const Step& step) {
    const Shape rows(shape.begin(), shape.end() - (shape.empty() ? 0 : 1));
    emit_.loop(ir::element_count(rows), [&](const Expr& row) {
      vector_loop(emit_, shape.empty() ? 1 : shape.back(), width_along(shape), {}, [&](const Lanes& at) {
        const Expr lane = at.count == 1 ? 0 : emit_.variable(emit_.ramp(DType::Int64, at.count), at.count);
        Position position = ir::unflatten(row, rows);
        if (!shape.empty()) position.push_back(at.first + lane);
        BlockElements elements(program_, at.count, lane, at.mask);
        step(elements, position);
      });
    });
  }

  /// The elements of `shape`, shared among `count` threads of which this is `member`.
  void in_turns(const Shape& shape, const Expr& member, int count, Value active, const Step& step) {
    const Expr all = ir::element_count(shape);
    emit_.loop(ceil_div(all, count), [&](const Expr& turn) {
      const Expr item = turn * count + member;
      BlockElements elements(program_, 1, 0, gpu::both(emit_, active, gpu::below(emit_, item, all)));
      step(elements, ir::unflatten(item, shape));
    });
  }

  void for_each_element(const Shape& shape, const Step& step) {
    if (emit_.on_gpu()) return in_turns(shape, emit_.thread(), width_.lanes, {}, step);
    in_vectors(shape, step);
  }

  /// That of an earlier stage which nothing needs any more, if one fits.
  ir::loop::Memory scratch_for(NodeId id) {
    const ir::TensorType& type = body_[id].types[0];
    for (auto held = program_.held.begin(); held != program_.held.end(); ++held) {
      const ir::TensorType& other = body_[held->first].types[0];
      if (held->second.scalar || program_.staging.last_reader[held->first] >= (joined_ ? joined_->id : id) ||
          other.dtype != type.dtype || ir::element_count(other.shape) != ir::element_count(type.shape))
        continue;
      return program_.held.extract(held).mapped().scratch;
    }
    return emit_.scratch(type.dtype, ir::element_count(type.shape));
  }

  void write_stage(NodeId id) {
    const ir::Node& node = body_[id];
    if (node.op == Op::Store) {
      return for_each_element(body_.type(node.operands[1]).shape,
                              [&](BlockElements& elements, const Position& position) { elements.store(id, position); });
    }
    const Shape& shape = node.types[0].shape;
    const bool reduces = info(node.op).kind == ir::OpKind::Reduction;
    BlockProgram::Held held;
    if (ir::element_count(shape) != 1) held.scratch = scratch_for(id);
    if (reduces && emit_.on_gpu()) {
      reduce_in_teams(node, held);
    } else if (reduces && (held.scratch.id < 0 || reduces_last_axis(node))) {
      reduce_across_lanes(node, held);
    } else if (held.scratch.id < 0) {
      BlockElements elements(program_, 1, 0, {});
      held.scalar = element_of_stage(id, elements, Position(shape.size()));
    } else if (joins_next_stage(id)) {
      joined_ = {id, held.scratch};
      return;
    } else {
      for_each_element(shape, [&](BlockElements& elements, const Position& position) {
        hold(id, held.scratch, elements, position, element_of_stage(id, elements, position));
      });
    }
    if (const auto joined = std::exchange(joined_, {})) program_.held[joined->id] = {.scratch = joined->scratch};
    program_.held[id] = held;
  }

  bool joins_next_stage(NodeId id) const {
    const std::vector<bool>& is_stage = program_.staging.is_stage;
    const auto next = std::find(is_stage.begin() + id + 1, is_stage.end(), true);
    if (emit_.on_gpu() || !is_pointwise(body_[id].op) || next == is_stage.end()) return false;
    const ir::Node& node = body_[static_cast<NodeId>(next - is_stage.begin())];
    return info(node.op).kind == ir::OpKind::Reduction && node.operands[0].node == id && reduces_last_axis(node);
  }

  /// Memory is idle during the first costly stage, so that asks for what the next program will access.
  void hold(NodeId id, ir::loop::Memory scratch, BlockElements& elements, const Position& position, Value value) {
    const Shape& shape = body_[id].types[0].shape;
    if (!emit_.on_gpu() && id == program_.staging.first_costly) elements.prefetch_for_next_program(shape, position);
    elements.hold(scratch, flatten(position, shape), value);
  }

  Value element_of_stage(NodeId id, BlockElements& elements, const Position& position) {
    const ir::Node& node = body_[id];
    if (node.op == Op::Matmul) return dot(node, elements, position);
    if (info(node.op).kind != ir::OpKind::Reduction) return elements.compute(id, position);
    const Reducer reducer = reducer_for(node);
    const Partials partials(emit_, reducer, {elements.lanes()});
    const Shape inner = reduced_shape(node);
    emit_.loop(ir::element_count(inner), [&](const Expr& point) {
      BlockElements inside = elements;
      accumulate(node, partials, inside, position, ir::unflatten(point, inner));
    });
    return convert(reducer.result(partials.result(elements.lanes())), node.types[0].dtype);
  }

  Value convert(Value value, DType dtype) {
    return value.type.dtype == dtype ? value : lower_pointwise(emit_, Op::Cast, dtype, {value});
  }

  Value dot(const ir::Node& node, const BlockElements& elements, const Position& position) {
    const DType wide = ir::compute_dtype(node.types[0].dtype);
    const ir::loop::Local sum = emit_.local(emit_.constant({wide, 0}, elements.lanes()));
    emit_.loop(body_.type(node.operands[0]).shape.back(), [&](const Expr& depth) {
      BlockElements inside = elements;
      const auto factor = [&](int operand) {
        Position place = position;
        place.end()[-1 - operand] = depth;
        return convert(inside.at(node.operands[operand], place), wide);
      };
      const Value left = factor(0);
      emit_.set(sum, emit_.multiply_add(left, factor(1), emit_.get(sum)));
    });
    return convert(emit_.get(sum), node.types[0].dtype);
  }

  // Reductions.

  Reducer reducer_for(const ir::Node& node) {
    return {emit_, node.op, ir::compute_dtype(body_.type(node.operands[0]).dtype)};
  }

  Shape reduced_shape(const ir::Node& node) const {
    Shape shape;
    for (const int64_t axis : node.attributes[ir::attr::kAxes])
      shape.push_back(body_.type(node.operands[0]).shape[axis]);
    return shape;
  }

  static bool reduces_last_axis(const ir::Node& node) {
    return std::ranges::count(node.attributes[ir::attr::kAxes], node.types[0].rank() - 1) > 0;
  }

  /// Adds the element at `inner` of the row at `position`.
  void accumulate(const ir::Node& node, const Partials& partials, BlockElements& elements, Position position,
                  const Position& inner) {
    const ir::Axes& axes = node.attributes[ir::attr::kAxes];
    for (size_t i = 0; i < axes.size(); ++i) position[axes[i]] = inner[i];
    const Value element = elements.at(node.operands[0], position);
    if (joined_) hold(joined_->id, joined_->scratch, elements, position, element);
    const Reducer reducer = reducer_for(node);
    Reducer::State next = {convert(element, reducer.dtype())};
    if (reducer.locates()) next.place = emit_.evaluate(flatten(inner, reduced_shape(node)));
    partials.add(reducer.each(next, [&](Value value) { return emit_.splat(value, elements.lanes()); }),
                 elements.active());
  }

  void finish_row(const ir::Node& node, const Reducer::State& state, const Expr& row, Value active,
                  BlockProgram::Held& held) {
    const Value result = convert(reducer_for(node).result(state), node.types[0].dtype);
    if (held.scratch.id >= 0) return emit_.store(held.scratch, row, result, active);
    held.scalar = result;
  }

  void reduce_across_lanes(const ir::Node& node, BlockProgram::Held& held) {
    const Shape inner = reduced_shape(node);
    const Width width = width_along(inner);
    std::vector<int> widths = {width.wide()};
    if (width.unroll > 1 && !divide_exactly(inner.back(), width.wide())) widths.push_back(width.lanes);
    emit_.loop(ir::element_count(node.types[0].shape), [&](const Expr& row) {
      const Partials partials(emit_, reducer_for(node), widths);
      in_vectors(inner, [&](BlockElements& elements, const Position& point) {
        accumulate(node, partials, elements, ir::unflatten(row, node.types[0].shape), point);
      });
      finish_row(node, partials.result(1), row, {}, held);
    });
  }

  void reduce_in_teams(const ir::Node& node, BlockProgram::Held& held) {
    const Reducer reducer = reducer_for(node);
    const Expr rows = ir::element_count(node.types[0].shape);
    const int count = static_cast<int>(power_of_two_for(evaluate(rows, hints_), width_.lanes));
    const gpu::Team team(emit_, {width_.lanes, width_.lanes / count, reduces_last_axis(node)});
    emit_.loop(ceil_div(rows, count), [&](const Expr& turn) {
      const Expr row = turn * count + team.number();
      const Value exists = gpu::below(emit_, row, rows);
      const Partials partials(emit_, reducer, {1});
      in_turns(reduced_shape(node), team.member(), team.size(), exists,
               [&](BlockElements& elements, const Position& point) {
                 accumulate(node, partials, elements, ir::unflatten(row, node.types[0].shape), point);
               });
      gpu::Team::Share share = {reducer, partials.result(1)};
      team.combine({&share, 1});
      finish_row(node, share.state, row, gpu::both(emit_, exists, team.leads()), held);
      if (!prove_le(rows, count)) emit_.barrier();
    });
  }

  BlockProgram& program_;
  ir::loop::Builder& emit_;
  const ir::Graph& body_;
  Width width_;
  std::span<const int64_t> hints_;
  std::optional<Joined> joined_;
};

/// A block kernel in the symbols of the graph that calls it.
class BlockKernel {
 public:
  BlockKernel(const ir::Kernel& kernel, std::span<const int64_t> hints)
      : kernel_(kernel), hints_(hints), body_(with_symbols(kernel.callee->regions[0], kernel.callee_sizes, {})) {
    for (const ir::Port& size : body_.outputs) {
      const ir::Node& node = body_.producer(size.value);
      grid_.insert(
          grid_.begin(),
          max(node.op == Op::Size ? node.attributes[ir::attr::kSize] : node.attributes[ir::attr::kValue].integer(), 0));
    }
  }

  Expr programs() const { return ir::element_count(grid_); }

  int64_t largest_block() const {
    int64_t largest = 1;
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (body_[id].op != Op::Input && body_[id].op != Op::Store)
        largest = std::max(largest, evaluate(ir::element_count(body_[id].types[0].shape), hints_));
    }
    return largest;
  }

  void write_program(ir::loop::Builder& emit, const Expr& number, Width width) const {
    const Staging staging(body_);
    const Position point = ir::unflatten(number, grid_);
    BlockProgram program = {emit, body_, staging, number, {point.rbegin(), point.rend()}, operand_buffers(kernel_), {}};
    int position = 0;
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (!is_checked(body_[id])) continue;
      while (!kernel_.body[position].fallible) ++position;
      program.checks[id] = ++position;
    }
    StageWriter(program, width, hints_).run();
  }

 private:
  const ir::Kernel& kernel_;
  std::span<const int64_t> hints_;
  ir::Graph body_;
  Shape grid_;  // its first axis last, since that one moves fastest
};

}  // namespace

ir::loop::Function lower_blocks(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints) {
  const BlockKernel blocks(kernel, hints);
  const Expr programs = blocks.programs();
  const int64_t in_task = std::max<int64_t>(kPointsOfTask / blocks.largest_block(), 1);
  const Expr tasks = ceil_div(programs, in_task);
  ir::loop::Builder emit(kernel.buffers);
  if (programs == 0) return std::move(emit).finish(0);
  const Expr first = emit.task(tasks) * in_task;
  emit.loop(min(programs - first, in_task), [&](const Expr& step) {
    blocks.write_program(emit, emit.variable(emit.evaluate(first + step), programs),
                         {target.vector_bytes / 4, target.vector_registers / kRegistersOfVector});
  });
  return std::move(emit).finish(tasks);
}

ir::loop::Function lower_blocks_for_gpu(const ir::Kernel& kernel, std::span<const int64_t> hints) {
  const BlockKernel blocks(kernel, hints);
  const int threads = static_cast<int>(
      std::max<int64_t>(power_of_two_for(blocks.largest_block() / 4, kMostThreads), ir::loop::kWarpThreads));
  ir::loop::Builder emit(kernel.buffers, threads);
  if (blocks.programs() != 0) blocks.write_program(emit, emit.task(blocks.programs()), {threads});
  return std::move(emit).finish(blocks.programs());
}

}  // namespace hagane::codegen
