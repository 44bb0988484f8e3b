#include "passes/fusion/extract_kernels.h"

#include <map>
#include <utility>

#include "ir/region.h"
#include "ir/requirements.h"
#include "passes/fusion/attention_groups.h"
#include "passes/fusion/borders.h"
#include "passes/fusion/call_kernel.h"
#include "passes/fusion/joint_concats.h"
#include "passes/fusion/kernel_builder.h"
#include "passes/fusion/normalize_axes.h"
#include "passes/fusion/view_index.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Position;
using ir::Shape;
using ir::Value;
namespace attr = ir::attr;

constexpr int64_t kSmallestHollowFill = 1 << 15;

std::vector<ir::Axis> domain(const Shape& shape, const ir::Axes& inner = {}) {
  std::vector<ir::Axis> axes;
  for (const Expr& extent : shape) axes.push_back({extent});
  for (const int64_t axis : inner) axes[axis].inner = true;
  return axes;
}

/// Writes the body of one kernel, by asking for elements of the graph's values.
class Inliner : public KernelBuilder {
 public:
  Inliner(const ir::Graph& graph, const std::vector<int>& buffers, Kernel::Kind kind, std::vector<ir::Axis> axes)
      : KernelBuilder(kind, std::move(axes)), graph_(graph), buffers_(buffers) {}

  int element(Value value, const Position& position) {
    const ir::TensorType& type = graph_.type(value);
    const Expr flat = flatten(position, type.shape);
    if (buffers_[value.node] >= 0) return read(buffers_[value.node], type.dtype, flat);
    for (const auto& [place, known] : known_[value.node]) {
      if (place == flat) return known;
    }
    const int result = compute(graph_.producer(value), position);
    known_[value.node].emplace_back(flat, result);
    return result;
  }

  /// The place in `indexed` that the index operands of a gather or a scatter name at `position`.
  Position indirect(const Node& node, const Shape& indexed, const Position& position) {
    const ir::Axes& axes = node.attributes[attr::kAxes];
    const auto indices = std::span(node.operands).last(axes.size());
    Position place = position;
    for (size_t k = 0; k < axes.size(); ++k) {
      place[axes[k]] = check(element(indices[k], position), indexed[axes[k]], node.attributes[attr::kWrap],
                             named(node.origin, node.op));
    }
    return place;
  }

  std::vector<int> fenced;

 private:
  int read(int buffer, DType dtype, const Expr& index) {
    if (barriers_ > 0) fenced.push_back(buffer);
    return load(buffer, dtype, index);
  }

  int behind_barrier(Value value, const Position& position) {
    ++barriers_;
    const int result = element(value, position);
    --barriers_;
    return result;
  }

  /// In a margin the nearest element of the patch is loaded, and then not used.
  int bordered(const Node& node, const Position& position) {
    const Position start = inside_border(graph_, node).value();
    const Shape& sizes = graph_.type(node.operands[1]).shape;
    Position nearest = position;
    int inside = -1;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == node.types[0].shape[axis]) continue;
      const Expr wanted = position[axis] - start[axis];
      nearest[axis] = min(max(wanted, 0), sizes[axis] - 1);
      if (nearest[axis] == wanted) continue;
      const int here = apply(Op::Eq, DType::Bool, {index(nearest[axis]), index(wanted)}, node.origin);
      inside = inside < 0 ? here : apply(Op::And, DType::Bool, {inside, here}, node.origin);
    }
    const int value = element(node.operands[1], nearest);
    if (inside < 0) return value;
    return apply(Op::Select, node.types[0].dtype, {inside, value, element(node.operands[0], position)}, node.origin);
  }

  int compute(const Node& node, const Position& position) {
    switch (node.op) {
      case Op::Constant: return constant(node.attributes[attr::kValue]);
      case Op::Iota: return index(position[node.attributes[attr::kAxis]]);
      case Op::Size: return index(node.attributes[attr::kSize]);
      case Op::Gather: return element(node.operands[0], indirect(node, graph_.type(node.operands[0]).shape, position));
      case Op::Overwrite: return bordered(node, position);
      case Op::Barrier: return behind_barrier(node.operands[0], position);
      case Op::Strided:
        if (const int buffer = buffers_[node.operands[0].node]; buffer >= 0) {
          return read(buffer, node.types[0].dtype,
                      node.attributes[attr::kOffset] + dot(position, node.attributes[attr::kStrides]));
        }
        break;
      default: break;
    }
    if (info(node.op).kind == OpKind::View) return element(node.operands[0], look_through(graph_, node, position));
    ir::ensure(is_pointwise(node.op), "a node that cannot be inlined has no buffer");
    std::vector<int> operands;
    operands.reserve(node.operands.size());
    for (const Value operand : node.operands) operands.push_back(element(operand, position));
    return apply(node.op, node.types[0].dtype, std::move(operands), named(node.origin, node.op));
  }

  const ir::Graph& graph_;
  const std::vector<int>& buffers_;
  std::map<NodeId, std::vector<std::pair<Expr, int>>> known_;
  int barriers_ = 0;  // on the way to the element that is being asked for
};

class Extractor {
 public:
  explicit Extractor(const ir::Graph& graph)
      : graph_(graph),
        joint_(find_joint_concats(graph)),
        attention_(group_attention(graph)),
        buffers_(graph.size(), -1) {
    result_.hints = graph.size_hints();
  }

  KernelGraph run(const std::vector<bool>& realized) && {
    for (const ir::Port& input : graph_.inputs()) {
      const int buffer = buffers_[input.value.node] = new_buffer(graph_.type(input.value));
      result_.buffers[buffer].input = buffer;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto group = attention_.find(id); group != attention_.end()) attention(graph_[id], group->second);
      if (realized[id] && buffers_[id] < 0 && !is_flash_attention(graph_[id].op)) buffers_[id] = realize(id);
    }
    for (const ir::Update& update : graph_.updates) {
      if (in_memory(update.value) != update.input) result_.buffers[unclaimed(update.value)].updates = update.input;
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const int buffer = unclaimed(graph_.outputs[i].value);
      result_.buffers[buffer].output = static_cast<int>(i);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (buffers_[id] >= 0) result_.buffers[buffers_[id]].node = id;
    }
    drop_unread_kernels(result_);  // an op may not need its operand, as a sort of one element does not
    return std::move(result_);
  }

 private:
  int new_buffer(const ir::TensorType& type, int base = -1) {
    return result_.add_buffer({.dtype = type.dtype, .elements = ir::element_count(type.shape), .base = base});
  }

  /// A buffer that holds `value`: the one it has, or else a private one.
  int in_memory(Value value) {
    while (buffers_[value.node] < 0 && graph_.producer(value).op == Op::Reshape)
      value = graph_.producer(value).operands[0];
    return buffers_[value.node] >= 0 ? buffers_[value.node] : map(value);
  }

  /// A buffer that holds `value` and is no input or result yet.
  int unclaimed(Value value) {
    const int buffer = in_memory(value);
    return result_.buffers[buffer].input >= 0 || result_.buffers[buffer].escapes() ? map(value) : buffer;
  }

  Inliner start(Kernel::Kind kind, std::vector<ir::Axis> axes) const {
    return {graph_, buffers_, kind, std::move(axes)};
  }

  int finish(Inliner& body, const ir::Store& store) {
    body.store(store);
    FusedKernel& fused = result_.kernels.emplace_back();
    fused.fenced = std::move(body.fenced);
    fused.kernel = normalize_axes(std::move(body).finish());
    return store.buffer;
  }

  int realize(NodeId id) {
    const Node& node = graph_[id];
    if (is_scatter(node.op)) return scatter(node);
    switch (node.op) {
      case Op::Matmul: return contraction(node);
      case Op::Concat: return joint_[id] ? joint_concatenation(node) : concatenation(node);
      case Op::Scan:
      case Op::CumArgmax: return scan(node);
      case Op::Sort: return sort(node);
      case Op::Invoke: return call(node);
      case Op::Load:
      case Op::Store: ir::fail(named(node.origin, node.op), "can only be part of a block kernel");
      case Op::Overwrite:
        return write(node.operands[1], new_buffer(node.types[0], around_patch(node)), node.attributes[attr::kStrides],
                     node.attributes[attr::kOffset]);
      default: return info(node.op).kind == OpKind::Reduction ? reduction(node) : map({id});
    }
  }

  /// A buffer that holds an overwrite's base wherever the patch does not reach. Of a large constant, such as the
  /// padding of an image, that is all that is written.
  int around_patch(const Node& node) {
    const Node& base = graph_.producer(node.operands[0]);
    const Expr count = ir::element_count(node.types[0].shape);
    if (base.op != Op::Constant || buffers_[node.operands[0].node] >= 0 ||
        result_.estimate(count) < kSmallestHollowFill)
      return in_memory(node.operands[0]);
    const auto block = as_block(
        {node.attributes[attr::kOffset], graph_.type(node.operands[1]).shape, node.attributes[attr::kStrides]}, count);
    const std::vector<ir::Region> margins = block ? block->margins() : std::vector<ir::Region>();
    if (margins.empty() || block->sizes.back() != block->frame.back()) return in_memory(node.operands[0]);
    int buffer = -1;
    for (const ir::Region& margin : margins) {
      Inliner body = start(Kernel::Kind::Map, domain(margin.shape));
      const Expr index = margin.offset + dot(body.kernel().variables(), margin.strides);
      buffer = finish(body, {new_buffer(node.types[0], buffer), index, body.constant(base.attributes[attr::kValue])});
    }
    return buffer;
  }

  int write(Value value, int buffer, const Shape& strides, const Expr& offset) {
    Inliner body = start(Kernel::Kind::Map, domain(graph_.type(value).shape));
    const Position position = body.kernel().variables();
    return finish(body, {buffer, offset + dot(position, strides), body.element(value, position)});
  }

  int map(Value value) {
    const int buffer = new_buffer(graph_.type(value));
    result_.buffers[buffer].node = value.node;
    return write(value, buffer, ir::row_major_strides(graph_.type(value).shape), 0);
  }

  /// Each part is written straight into the result, by a kernel that can merge with the part's producer.
  int concatenation(const Node& node) {
    const int64_t axis = node.attributes[attr::kAxis];
    const Shape strides = ir::row_major_strides(node.types[0].shape);
    int buffer = -1;
    Expr start = 0;
    for (const Value part : node.operands) {
      buffer = write(part, new_buffer(node.types[0], buffer), strides, start * strides[axis]);
      start += graph_.type(part).shape[axis];
    }
    return buffer;
  }

  int joint_concatenation(const Node& node) {
    const int64_t axis = node.attributes[attr::kAxis];
    const Shape strides = ir::row_major_strides(node.types[0].shape);
    const Shape& shape = graph_.type(node.operands[0]).shape;
    Inliner body = start(Kernel::Kind::Map, domain(shape));
    const Position position = body.kernel().variables();
    const int buffer = new_buffer(node.types[0]);
    Expr place = dot(position, strides);
    for (const Value part : std::span(node.operands).first(node.operands.size() - 1)) {
      body.store({buffer, place, body.element(part, position)});
      place += shape[axis] * strides[axis];
    }
    return finish(body, {buffer, place, body.element(node.operands.back(), position)});
  }

  int scatter(const Node& node) {
    const int buffer = new_buffer(node.types[0], in_memory(node.operands[0]));
    const Shape& shape = node.types[0].shape;
    Inliner body =
        start(Kernel::Kind::Scatter, domain(graph_.type(node.operands[1]).shape, node.attributes[attr::kAxes]));
    const Position position = body.kernel().variables();
    const Expr place = flatten(body.indirect(node, shape, position), shape);
    return finish(
        body, {buffer, place, body.element(node.operands[1], position), scatter_combiner(node.op, node.attributes)});
  }

  int scan(const Node& node) {
    const Shape& shape = node.types[0].shape;
    const int64_t axis = node.attributes[attr::kAxis];
    const bool trivial = shape[axis] == 1;
    Inliner body = trivial ? start(Kernel::Kind::Map, domain(shape)) : start(Kernel::Kind::Scan, domain(shape, {axis}));
    const Position position = body.kernel().variables();
    const bool locates = node.op == Op::CumArgmax;
    const DType wide = (locates ? ir::compute_dtype : ir::scan_dtype)(graph_.type(node.operands[0]).dtype);
    Instruction step = {.kind = Instruction::Kind::Scan,
                        .dtype = locates ? DType::Int64 : wide,
                        .op = node.op,
                        .index = position[axis],
                        .origin = node.origin};
    for (const Value operand : node.operands)
      step.operands.push_back(body.cast(body.element(operand, position), wide, node.origin));
    if (!trivial) return finish_row(body, node, position, body.add(std::move(step)));
    if (locates) return finish_row(body, node, position, body.index(0));
    const int carried = body.apply(Op::Mul, wide, {step.operands[0], body.constant({wide, 0})}, node.origin);
    return finish_row(body, node, position, body.apply(Op::Add, wide, {carried, step.operands[1]}, node.origin));
  }

  int sort(const Node& node) {
    const ir::TensorType& type = node.types[0];
    const Shape& shape = graph_.type(node.operands[0]).shape;
    const int64_t axis = node.attributes[attr::kAxis];
    const bool trivial = shape[axis] == 1;
    Inliner body =
        trivial ? start(Kernel::Kind::Map, domain(type.shape)) : start(Kernel::Kind::Sort, domain(shape, {axis}));
    const Position position = body.kernel().variables();
    const int value = trivial ? body.index(0)
                              : body.add({.kind = Instruction::Kind::Sort,
                                          .dtype = DType::Int64,
                                          .operands = {body.element(node.operands[0], position)},
                                          .index = type.shape[axis],
                                          .origin = node.origin});
    return finish(body, {new_buffer(type), dot(position, ir::row_major_strides(type.shape)), value});
  }

  int reduction(const Node& node) {
    const ir::TensorType& type = graph_.type(node.operands[0]);
    const ir::Axes& axes = node.attributes[attr::kAxes];
    const bool trivial = std::ranges::all_of(axes, [&](int64_t axis) { return type.shape[axis] == 1; });
    Inliner body = trivial ? start(Kernel::Kind::Map, domain(type.shape))
                           : start(Kernel::Kind::Reduction, domain(type.shape, axes));

    Position row = body.kernel().variables();
    const DType wide = ir::compute_dtype(type.dtype);
    int value = body.cast(body.element(node.operands[0], row), wide, node.origin);
    Expr within_row = 0;
    for (const int64_t axis : axes) within_row = within_row * type.shape[axis] + std::exchange(row[axis], 0);

    const bool locates = node.op == Op::Argmax || node.op == Op::Argmin;
    if (!trivial) {
      value = body.add({.kind = Instruction::Kind::Reduce,
                        .dtype = locates ? DType::Int64 : wide,
                        .op = node.op,
                        .operands = {value},
                        .index = locates ? within_row : 0,
                        .origin = node.origin});
    } else if (locates) {
      value = body.index(0);
    } else if (node.op == Op::Sum) {
      value = sum_of_one(body, value, node);
    }
    return finish_row(body, node, row, value);
  }

  int contraction(const Node& node) {
    Shape shape = node.types[0].shape;
    shape.push_back(graph_.type(node.operands[0]).shape.back());
    const auto k = static_cast<int64_t>(shape.size()) - 1;
    const bool trivial = shape[k] == 1;
    Inliner body =
        trivial ? start(Kernel::Kind::Map, domain(shape)) : start(Kernel::Kind::Contraction, domain(shape, {k}));

    Position row = body.kernel().variables();
    const Expr depth = row.back();
    row.pop_back();
    const DType wide = ir::compute_dtype(node.types[0].dtype);
    const auto factor = [&](int operand, int64_t replaced) {
      Position position = row;
      position[replaced] = depth;
      return body.cast(body.element(node.operands[operand], position), wide, node.origin);
    };
    const std::vector<int> factors = {factor(0, k - 1), factor(1, k - 2)};
    const int value =
        trivial ? sum_of_one(body, body.apply(Op::Mul, wide, factors, node.origin), node)
                : body.add({.kind = Instruction::Kind::Dot, .dtype = wide, .operands = factors, .origin = node.origin});
    return finish_row(body, node, row, value);
  }

  void attention(const Node& node, const AttentionGroup& group) {
    const int64_t rank = std::ssize(group.domain);
    Inliner body = start(Kernel::Kind::Attention, domain(group.domain, ir::axis_range(rank - 4, rank)));
    Instruction attend = {.kind = Instruction::Kind::Attend,
                          .op = node.op == Op::FlashAttention ? Op::Attention : Op::AttentionBackward,
                          .causal = node.attributes[attr::kCausal],
                          .origin = node.origin};
    for (size_t i = 0; i < node.operands.size(); ++i)
      attend.operands.push_back(body.element(node.operands[i], group.operands[i]));
    for (const auto& [id, element, place] : group.results) {
      const NodeId holder = group.concat >= 0 ? group.concat : id;
      if (buffers_[holder] < 0) buffers_[holder] = new_buffer(graph_[holder].types[0]);
      attend.dtype = graph_[id].types[0].dtype;
      attend.index = element;
      attend.literal = {DType::Int64, graph_[id].attributes[attr::kResult]};
      body.store({buffers_[holder], place, body.add(attend)});
    }
    result_.kernels.push_back({std::move(body).finish()});
  }

  /// The first result that is needed runs the callee for all.
  int call(const Node& node) {
    const auto is_same_call = [&](const std::pair<const Node*, size_t>& earlier) {
      const ir::Attributes& attributes = earlier.first->attributes;
      return attributes[attr::kCallee] == node.attributes[attr::kCallee] &&
             attributes[attr::kSizes] == node.attributes[attr::kSizes];
    };
    auto& calls = calls_[node.operands];
    auto found = std::ranges::find_if(calls, is_same_call);
    if (found == calls.end()) {
      std::vector<int> operands;
      for (const Value operand : node.operands) operands.push_back(in_memory(operand));
      result_.kernels.push_back({call_kernel(node, operands, result_)});
      found = calls.emplace(found, &node, result_.kernels.size() - 1);
    }
    return result_.kernels[found->second].kernel.stores[node.attributes[attr::kResult]].buffer;
  }

  /// A sum starts from zero, which makes a negative zero positive.
  static int sum_of_one(Inliner& body, int term, const Node& node) {
    const DType dtype = body.kernel().body[term].dtype;
    return body.apply(Op::Add, dtype, {term, body.constant({dtype, 0})}, node.origin);
  }

  int finish_row(Inliner& body, const Node& node, const Position& row, int value) {
    const ir::TensorType& type = node.types[0];
    return finish(body, {new_buffer(type), flatten(row, type.shape), body.cast(value, type.dtype, node.origin)});
  }

  const ir::Graph& graph_;
  std::vector<bool> joint_;
  std::map<NodeId, AttentionGroup> attention_;
  std::map<std::vector<Value>, std::vector<std::pair<const Node*, size_t>>> calls_;  // by operands, with their kernels
  std::vector<int> buffers_;  // of each node that has been realized so far
  KernelGraph result_;
};

}  // namespace

KernelGraph extract_kernels(const ir::Graph& graph, const std::vector<bool>& realized) {
  return Extractor(graph).run(realized);
}

}  // namespace hagane::passes
