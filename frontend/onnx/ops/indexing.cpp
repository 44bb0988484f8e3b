// Reading and writing at positions that tensors hold. Negative ones count from the end.

#include "frontend/onnx/operation.h"

namespace hagane::onnx {
namespace {

Tensor gather_slices(const Operation& op) {
  const int64_t axis = op.axis(0, op[0].dim());
  const std::optional<ir::Literal> known = op[1].dim() == 0 ? uniform_value(op[1]) : std::nullopt;
  if (!known || !ir::is_integer(known->dtype())) return taken(op[0], axis, op[1]);
  const Expr position = known->integer();
  return element_of(op[0], axis, known->integer() < 0 ? position + size_of(op[0], axis) : position);
}

/// The axes and the index operands of a gather or a scatter node.
struct Places {
  Axes axes;
  Tensors indices;

  Tensor record_on(Op op, Tensors operands, std::vector<ir::Attribute> settings = {}) const {
    operands.insert(operands.end(), indices.begin(), indices.end());
    settings.insert(settings.end(), {attr::kAxes(axes), attr::kWrap(true)});
    return record(op, operands, ir::Attributes(std::move(settings)));
  }

  Tensor add(const Tensor& x, const Tensor& updates) const {
    return record_on(Op::Scatter, {x, updates}, {attr::kAccumulate(true)});
  }

  Tensor write(const Tensor& x, const Tensor& updates, std::string_view reduction = "none") const {
    if (!same_shape(shape_of(updates), shape_of(indices[0])))
      fail("the updates {} do not suit the indices", describe(updates));
    if (reduction == "none") return record_on(Op::Scatter, {x, updates}, {attr::kAccumulate(false)});
    if (reduction == "mul") return record_on(Op::ScatterMul, {x, updates});
    if (reduction != "add" && reduction != "mean")
      return record_on(reduction == "max" ? Op::ScatterMax : Op::ScatterMin, {x, updates});
    if (reduction == "add") return add(x, updates);
    const DType wide = is_floating_point(x.dtype()) ? DType::Float64 : DType::Int64;
    const Tensor total = add(cast(x, wide), cast(updates, wide));
    const Tensor count = add(ones_like(x, wide), ones_like(updates, wide));
    return cast(wide == DType::Float64 ? total / count : floor_divide(total, count), x.dtype());
  }
};

std::string_view reduction_of(const Operation& op) {
  return op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

/// One element of `x` for each of `index`, which gives its position along `indexed`.
Places elements(const Tensor& x, int64_t indexed, const Tensor& index) {
  if (index.dim() != x.dim()) fail("the indices {} and {} differ in rank", describe(index), describe(x));
  Places places;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (axis != indexed && same_size(size_of(index, axis), size_of(x, axis))) continue;
    places.axes.push_back(axis);
    places.indices.push_back(axis == indexed ? index : cast(iota(shape_of(index), axis), index.dtype()));
  }
  return places;
}

Tensor scatter_elements(const Operation& op) {
  return elements(op[0], op.axis(0, op[0].dim()), op[1]).write(op[0], op[2], reduction_of(op));
}

/// The last axis of `tuples` indexes the axes of `x` that follow the batch. As a node sees them, the tuples of a batch
/// lie along an axis of size 1 that is put in before those.
struct Tuples {
  Tensor base;
  Places places;
  Shape shape;  // of the slices that they name, together

  Tuples(const Tensor& x, const Tensor& tuples, int64_t batch) {
    const int64_t width = guarded(size_of(tuples, -1));
    const Shape outer = subshape(shape_of(tuples), 0, -1);
    if (batch < 0 || batch > std::ssize(outer) || batch + width > x.dim() ||
        !same_shape(subshape(outer, 0, batch), subshape(shape_of(x), 0, batch))) {
      fail("the indices {} do not suit {}", describe(tuples), describe(x));
    }
    base = with_axis(x, batch);
    const Shape inner = subshape(shape_of(x), batch + width, x.dim());
    shape = joined(outer, inner);
    Shape line = subshape(outer, 0, batch);
    line.push_back(ir::element_count(subshape(outer, batch, std::ssize(outer))));
    line.resize(batch + 1 + width, 1);
    const Shape moved = joined(line, inner);
    line.resize(moved.size(), 1);
    places = {{batch}, {filled({tuples.dtype(), 0}, moved)}};
    for (int64_t i = 0; i < width; ++i) {
      places.axes.push_back(batch + 1 + i);
      places.indices.push_back(broadcast_to(reshaped(element_of(tuples, -1, i), line), moved));
    }
  }
};

Tensor gather_tuples(const Operation& op) {
  const Tuples tuples(op[0], op[1], op.integer("batch_dims", 0));
  return reshaped(tuples.places.record_on(Op::Gather, {tuples.base}), tuples.shape);
}

Tensor scatter_tuples(const Operation& op) {
  const Tuples tuples(op[0], op[1], 0);
  const Tensor updates = with_shape(op[2], shape_of(tuples.places.indices[0]));
  return reshaped(tuples.places.write(tuples.base, updates, reduction_of(op)), shape_of(op[0]));
}

Tensor write_cache(const Operation& op) {
  const Tensor& update = op[1];
  const int64_t rank = update.dim();
  const int64_t axis = op.axis(-2, rank);
  Tensor position = iota(shape_of(update), axis);
  if (op.has_input(2)) position = position + along_axis(op[2], 0, rank);
  if (op.choice("mode", {"linear", "circular"}) == "circular") position = position % op[0].size(axis);
  return elements(op[0], axis, position).write(op[0], update);
}

Tensor max_unpool(const Operation& op) {
  const Tensor& x = op.of_rank(0, 3, ir::kMaxRank);
  const size_t rank = x.dim() - 2;
  const Axes window = op.integers("kernel_shape");
  const Axes strides = op.integers("strides", Axes(rank, 1));
  const Axes pads = op.integers("pads", Axes(2 * rank, 0));
  if (window.size() != rank || strides.size() != rank || pads.size() != 2 * rank)
    fail("its settings do not suit {}", describe(x));
  Shape shape = shape_of(x);
  for (size_t i = 0; i < rank; ++i)
    shape[2 + i] = (shape[2 + i] - 1) * strides[i] - pads[i] - pads[rank + i] + window[i];
  if (op.has_input(2)) shape = known_sizes(op[2]);
  const Tensor blank = filled({x.dtype(), 0}, {ir::element_count(shape)});
  return with_shape(Places{{0}, {with_shape(op[1], {-1})}}.write(blank, with_shape(x, {-1})), shape);
}

Tensor one_hot_values(const Operation& op) {
  const Expr depth = known_sizes(op.scalar(1))[0];
  const int64_t rank = op[0].dim() + 1;
  const int64_t axis = op.axis(-1, rank);
  const Tensor given = with_axis(cast(op[0], DType::Int64), axis);
  const Tensor is_on = where(given < 0, given + number(depth), given) == along_axis(iota({depth}, 0), axis, rank);
  return where(is_on, element_of(op.of_rank(2, 1), 0, 1), element_of(op[2], 0, 0));
}

Tensor reverse_sequences(const Operation& op) {
  const int64_t rank = op[0].dim();
  const int64_t time = to_axis(op.integer("time_axis", 0), rank);
  const Tensor length = along_axis(op[1], op.integer("batch_axis", 1), rank);
  const Tensor position = iota(shape_of(op[0]), time);
  return gather(op[0], time, where(position < length, length - 1 - position, position));
}

Tensor compress(const Operation& op) {
  const Tensor kept = element_of(nonzero(op.of_rank(1, 1)), 1, 0);
  if (op.find("axis") == nullptr) return taken(with_shape(op[0], {-1}), 0, kept);
  return taken(op[0], op.axis(0, op[0].dim()), kept);
}

}  // namespace

Importers indexing_ops() {
  return {
      {"Compress", compress},
      {"Gather", gather_slices},
      {"GatherElements",
       [](const Operation& op) {
         return elements(op[0], op.axis(0, op[0].dim()), op[1]).record_on(Op::Gather, {op[0]});
       }},
      {"GatherND", gather_tuples},
      {"MaxUnpool", max_unpool, {2}},
      {"NonZero", [](const Operation& op) { return transposed(nonzero(op[0])); }},
      {"OneHot", one_hot_values, {1}},
      {"ReverseSequence", reverse_sequences},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_tuples},
      {"TensorScatter", write_cache},
  };
}

}  // namespace hagane::onnx
