// Reading and writing at positions that tensors hold. Each op comes down to one gather or scatter node, whose indices
// have the shape of the elements that move.

#include <hagane/ops.h>

#include <algorithm>
#include <numeric>

#include "frontend/ops/autocast.h"
#include "frontend/ops/masks.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

void require_indices(const Tensor& index) {
  if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32) {
    fail("indices must be i32 or i64, not {}", describe(index));
  }
}

/// The operands that say where a gather reads or a scatter writes.
struct Places {
  ir::Axes axes;
  std::vector<Tensor> indices;
  bool wrap = false;

  ir::Shape shape() const { return shape_of(indices.front()); }

  Tensor read(const Tensor& x) const { return record(Op::Gather, after({x}), {attr::kAxes(axes), attr::kWrap(wrap)}); }

  Tensor write(const Tensor& x, const Tensor& source, bool accumulate) const {
    if (accumulate && x.dtype() == DType::Bool) {
      return cast(write(cast(x, DType::Int64), cast(source, DType::Int64), true), DType::Bool);
    }
    return record(Op::Scatter, after({x, source}),
                  {attr::kAccumulate(accumulate), attr::kAxes(axes), attr::kWrap(wrap)});
  }

  Tensor combine(Op scatter, const Tensor& x, const Tensor& source) const {
    if (scatter == Op::Scatter) return write(x, source, true);
    return record(scatter, after({x, source}), {attr::kAxes(axes), attr::kWrap(wrap)});
  }

  std::vector<Tensor> after(std::vector<Tensor> operands) const {
    operands.insert(operands.end(), indices.begin(), indices.end());
    return operands;
  }
};

/// All elements of `index` laid along `axis`, and repeated along the other axes of `shape`.
Tensor spread_along(const Tensor& index, ir::Shape shape, int64_t axis) {
  ir::Shape line(shape.size(), 1);
  shape[axis] = line[axis] = ir::element_count(shape_of(index));
  return broadcast_to(reshaped(index, line), shape);
}

/// Whole slices of `x`, at the positions along `dim` that a vector holds.
Places slices(const Tensor& x, int64_t dim, const Tensor& index) {
  require_indices(index);
  if (index.dim() > 1) fail("the index must be a vector, not {}", describe(index));
  const int64_t axis = wrap_dim(dim, x.dim());
  return {{axis}, {spread_along(index, shape_of(at_least_1d(x)), axis)}};
}

Tensor write_slices(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, bool accumulate) {
  const Places places = slices(x, dim, index);
  require_same_dtype(x, source);
  if (!same_shape(shape_of(at_least_1d(source)), places.shape())) {
    fail("the source must have shape {} to go into {}, but is {}", describe(places.shape()), describe(x),
         describe(source));
  }
  return reshaped(places.write(at_least_1d(x), at_least_1d(source), accumulate), shape_of(x));
}

/// Checks that `index` has the rank of `x` and is no larger, except along `free_axis`.
void require_within(const Tensor& index, const Tensor& x, std::optional<int64_t> free_axis) {
  if (index.dim() != x.dim()) fail("the index {} and {} differ in rank", describe(index), describe(x));
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (axis != free_axis && index.size(axis) > x.size(axis)) {
      fail("the index {} is larger than {} in dimension {}", describe(index), describe(x), axis);
    }
  }
}

/// One element of `x` for each of `index`, which gives its position along `dim`.
Places elements(const Tensor& x, int64_t dim, const Tensor& index) {
  require_indices(index);
  const int64_t indexed = wrap_dim(dim, x.dim());
  require_within(index, x, indexed);
  const ir::Shape whole = shape_of(x);
  const ir::Shape part = shape_of(index);
  Places places;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (axis != indexed && part[axis] == whole[axis]) continue;
    places.axes.push_back(axis);
    places.indices.push_back(axis == indexed ? index : cast(iota(part, axis), index.dtype()));
  }
  return places;
}

/// The corner of `source` that `index` covers.
Tensor elements_to_write(const Tensor& x, const Tensor& index, const Operand& source) {
  const ir::Shape shape = shape_of(index);
  if (!source.is_tensor()) return to_stored_value(source, x.dtype(), shape);
  Tensor corner = at_least_1d(source.tensor());
  require_same_dtype(x, corner);
  require_within(index, corner, std::nullopt);
  for (int64_t axis = 0; axis < index.dim(); ++axis) corner = sliced(corner, axis, 0, shape[axis]);
  return corner;
}

Tensor write_elements(const Tensor& input, int64_t dim, const Tensor& index, const Operand& source, bool accumulate) {
  const Tensor x = at_least_1d(input);
  const Tensor positions = at_least_1d(index);
  const Places places = elements(x, dim, positions);
  return reshaped(places.write(x, elements_to_write(x, positions, source), accumulate), shape_of(input));
}

/// The node behind a reduction of `scatter_reduce`, and the value that it leaves others as they are with.
std::pair<Op, ir::Literal> scatter_reduction(std::string_view reduce, DType dtype) {
  if (reduce == "sum" || reduce == "mean") return {Op::Scatter, {dtype, 0}};
  if (reduce == "prod") return {Op::ScatterMul, {dtype, 1}};
  if (reduce == "amax") return {Op::ScatterMax, ir::Literal::lowest(dtype)};
  if (reduce == "amin") return {Op::ScatterMin, ir::Literal::highest(dtype)};
  fail(R"(reduce must be "sum", "prod", "mean", "amax" or "amin", not "{}")", reduce);
}

/// As in PyTorch, these indices may be on the CPU wherever `x` is.
std::vector<Tensor> beside(const Tensor& x, std::vector<Tensor> indices) {
  for (Tensor& index : indices) {
    if (index.defined() && !index.is_cuda()) index = index.to(x.device());
  }
  return indices;
}

/// NumPy's indexing by arrays. The indices are broadcast together, and their shape takes the place of the indexed
/// dimensions if those are neighbours, or else comes first.
class AdvancedIndex {
 public:
  AdvancedIndex(const Tensor& x, const std::vector<Tensor>& indices) : order_(x.dim()) {
    const ir::Shape common = collect(x, without_masks(x, indices));
    const ir::Axes& axes = places_.axes;
    const bool neighbours = axes.back() - axes.front() + 1 == std::ssize(axes);

    // The flattened indices lie along the first indexed axis, and the other indexed axes have size 1.
    ir::Shape moved = shape_of(x);
    for (const int64_t axis : axes) moved[axis] = 1;
    for (Tensor& index : places_.indices) index = spread_along(broadcast_to(index, common), moved, axes.front());

    std::iota(order_.begin(), order_.end(), 0);
    if (!neighbours) std::rotate(order_.begin(), order_.begin() + axes.front(), order_.begin() + axes.front() + 1);
    for (const int64_t axis : order_) {
      if (axis == axes.front()) shape_ = joined(shape_, common);
      if (std::ranges::count(axes, axis) == 0) shape_.push_back(moved[axis]);
    }
  }

  Tensor read(const Tensor& x) const { return reshaped(permuted(places_.read(x), order_), shape_); }

  Tensor write(const Tensor& x, const Tensor& values, bool accumulate) const {
    const ir::Shape moved = places_.shape();
    ir::Shape reordered;
    ir::Axes inverse(order_.size());
    for (const int64_t axis : order_) {
      inverse[axis] = std::ssize(reordered);
      reordered.push_back(moved[axis]);
    }
    const Tensor source = reshaped(broadcast_operand("the values", values, shape_), reordered);
    return places_.write(x, permuted(source, inverse), accumulate);
  }

 private:
  /// Notes the indices that are given, and finds the shape that they broadcast to.
  ir::Shape collect(const Tensor& x, const std::vector<Tensor>& indices) {
    if (std::ssize(indices) > x.dim()) fail("{} indices are too many for {}", indices.size(), describe(x));
    ir::Shape common;
    for (int64_t axis = 0; axis < std::ssize(indices); ++axis) {
      const Tensor& index = indices[axis];
      if (!index.defined()) continue;
      require_indices(index);
      const std::optional<ir::Shape> both = broadcast_shapes(common, shape_of(index));
      if (!both) fail("the index {} does not broadcast with {}", describe(index), describe(common));
      common = *both;
      places_.axes.push_back(axis);
      places_.indices.push_back(index);
    }
    if (places_.axes.empty()) fail("needs at least one index for {}", describe(x));
    return common;
  }

  Places places_{.wrap = true};
  ir::Axes order_;   // of the node's axes in the result
  ir::Shape shape_;  // of the result
};

}  // namespace

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index, Location where) {
  const OpScope scope("index_select", where);
  const Tensor result = slices(input, dim, index).read(at_least_1d(input));
  return input.dim() > 0 ? result : reshaped(result, {});
}

Tensor index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha,
                 Location where) {
  const OpScope scope("index_add", where);
  return write_slices(input, dim, index, source * to_stored_value(alpha, source.dtype()), true);
}

Tensor index_copy(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source, Location where) {
  const OpScope scope("index_copy", where);
  return write_slices(autocast_beside("index_copy", input, source), dim, index,
                      autocast_beside("index_copy", source, input), false);
}

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index, Location where) {
  const OpScope scope("gather", where);
  const Tensor x = at_least_1d(input);
  return reshaped(elements(x, dim, at_least_1d(index)).read(x), shape_of(index));
}

Tensor scatter(const Tensor& input, int64_t dim, const Tensor& index, const Operand& src, Location where) {
  const OpScope scope("scatter", where);
  return write_elements(input, dim, index, src, false);
}

Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src, Location where) {
  const OpScope scope("scatter_add", where);
  return write_elements(autocast_beside("scatter_add", input, src), dim, index,
                        autocast_beside("scatter_add", src, input), true);
}

Tensor scatter_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src, std::string_view reduce,
                      bool include_self, Location where) {
  const OpScope scope("scatter_reduce", where);
  const auto [op, identity] = scatter_reduction(reduce, input.dtype());
  const Tensor x = at_least_1d(input);
  const Tensor positions = at_least_1d(index);
  const Places places = elements(x, dim, positions);
  const Tensor blank = record(Op::Constant, {}, {attr::kShape(places.shape()), attr::kValue(identity)});
  Tensor result =
      places.combine(op, include_self ? x : places.write(x, blank, false), elements_to_write(x, positions, src));
  if (reduce == "mean") {
    const Tensor counts = clamp_min(places.write(full_like(x, include_self ? 1 : 0), ones_like(blank), true), 1);
    result = is_floating_point(x.dtype()) ? result / counts : floor_divide(result, counts);
  }
  return reshaped(result, shape_of(input));
}

Tensor index(const Tensor& input, const std::vector<Tensor>& indices, Location where) {
  const OpScope scope("index", where);
  return AdvancedIndex(input, beside(input, indices)).read(input);
}

Tensor index_put(const Tensor& input, const std::vector<Tensor>& indices, const Operand& values, bool accumulate,
                 Location where) {
  const OpScope scope("index_put", where);
  const std::vector<Tensor> near = beside(input, indices);
  if (values.is_tensor() && values.tensor().dtype() != input.dtype()) {
    const Tensor base = autocast_beside("index_put", input, values.tensor());
    const Tensor source = autocast_beside("index_put", values.tensor(), input);
    require_same_dtype(base, source);
    return index_put(base, indices, source, accumulate);
  }
  if (!accumulate && (!values.is_tensor() || values.tensor().dim() == 0) && is_leading_mask(input, indices)) {
    const ir::Shape shape = joined(shape_of(indices[0]), ir::Shape(input.dim() - indices[0].dim(), 1));
    return masked_fill(input, reshaped(near[0], shape), values);
  }
  return AdvancedIndex(input, near).write(input, to_stored_value(values, input.dtype()), accumulate);
}

Tensor embedding(const Tensor& input, const Tensor& weight, std::optional<int64_t> padding_idx, Location where) {
  const OpScope scope("embedding", where);
  require_indices(input);
  if (weight.dim() != 2) fail("the weight must have two dimensions, but is {}", describe(weight));
  const Tensor index = spread_along(input, shape_of(weight), 0);
  Tensor rows = Places{{0}, {index}}.read(weight);
  if (padding_idx) {
    const Size count = weight.size(0);
    if (*padding_idx < -count || *padding_idx >= count) {
      fail("padding_idx {} is out of range for {}", *padding_idx, describe(weight));
    }
    rows = hagane::where(index == (*padding_idx < 0 ? count + *padding_idx : Size(*padding_idx)), rows.detach(), rows);
  }
  return reshaped(rows, joined(shape_of(input), {shape_of(weight)[1]}));
}

Tensor one_hot(const Tensor& input, const Size& num_classes, Location where) {
  const OpScope scope("one_hot", where);
  require_indices(input);
  const Size count = to_expr(num_classes) == -1 ? Size(max(input).item<int64_t>() + 1) : num_classes;
  const Tensor classes = iota(joined(shape_of(input), to_shape({count})), input.dim());
  // Looking a class number up gives it back, checked.
  const Tensor checked = gather(classes, -1, reshaped(input, joined(shape_of(input), {1})));
  return cast(classes == checked, DType::Int64);
}

}  // namespace hagane
