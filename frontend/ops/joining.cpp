// Ops that copy elements into a new arrangement.

#include <hagane/ops.h>

#include <algorithm>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;

Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis) {
  return record(ir::Op::Concat, parts, {ir::attr::kAxis(axis)});
}

ir::Shape with_size(ir::Shape shape, int64_t axis, const ir::Expr& size) {
  shape[axis] = size;
  return shape;
}

/// The `amount` elements that go before or after `x` along `axis`.
Tensor margin(const Tensor& x, int64_t axis, const ir::Expr& amount, bool before, std::string_view mode,
              const Scalar& value) {
  const ir::Shape shape = with_size(shape_of(x), axis, amount);
  if (mode == "constant") return to_stored_value(value, x.dtype(), shape);

  const ir::Expr size = shape_of(x)[axis];
  const ir::Expr needed = mode == "replicate" ? 1 : amount + (mode == "reflect" ? 1 : 0);
  if (!size_le(needed, size)) {
    fail("dimension {} of {} is too short for {} padding of {}", axis, describe(x), mode, size_hint(amount));
  }
  if (mode == "reflect") return sliced(x, axis, before ? amount : size - 2, amount, -1);
  if (mode == "circular") return sliced(x, axis, before ? size - amount : 0, amount);
  return broadcast_to(sliced(x, axis, before ? 0 : size - 1, 1), shape);
}

/// A negative amount cuts elements off.
Tensor pad_axis(const Tensor& x, int64_t axis, const ir::Expr& before, const ir::Expr& after, std::string_view mode,
                const Scalar& value) {
  const bool grows_before = size_le(0, before);
  const bool grows_after = size_le(0, after);
  const ir::Expr start = grows_before ? 0 : -before;
  const ir::Expr kept = shape_of(x)[axis] - start + (grows_after ? 0 : after);
  if (!size_le(0, kept)) fail("the padding cuts off more than dimension {} of {} has", axis, describe(x));

  std::vector<Tensor> parts;
  if (grows_before && before != 0) parts.push_back(margin(x, axis, before, true, mode, value));
  parts.push_back(sliced(x, axis, start, kept));
  if (grows_after && after != 0) parts.push_back(margin(x, axis, after, false, mode, value));
  return concatenate(parts, axis);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim, Location where) {
  const OpScope scope("cat", where);
  if (tensors.empty()) fail("needs at least one tensor");
  const Tensor& leader = *std::ranges::max_element(tensors, {}, &Tensor::dim);
  if (leader.dim() == 0) fail("cannot join {}, which has no dimensions: use stack", describe(leader));
  const int64_t axis = wrap_dim(dim, leader.dim());
  DType dtype = leader.dtype();
  for (const Tensor& tensor : tensors) dtype = promote_types(dtype, tensor.dtype());

  const ir::Shape cross_section = with_size(shape_of(leader), axis, 0);
  std::vector<Tensor> parts;
  for (const Tensor& tensor : tensors) {
    // PyTorch lets an empty vector stand beside tensors of any shape.
    if (tensor.dim() == 1 && leader.dim() > 1 && tensor.size(0) == 0) continue;
    if (tensor.dim() != leader.dim() || !same_shape(with_size(shape_of(tensor), axis, 0), cross_section)) {
      fail("cannot join {} and {} along dimension {}", describe(leader), describe(tensor), axis);
    }
    parts.push_back(cast(tensor, dtype));
  }
  return concatenate(parts, axis);
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t dim, Location where) {
  const OpScope scope("stack", where);
  if (tensors.empty()) fail("needs at least one tensor");
  const ir::Shape shape = shape_of(tensors.front());
  const int64_t axis = wrap_dim(dim, std::ssize(shape) + 1);
  ir::Shape layer = shape;
  layer.insert(layer.begin() + axis, 1);
  std::vector<Tensor> layers;
  for (const Tensor& tensor : tensors) {
    if (!same_shape(shape_of(tensor), shape)) {
      fail("{} and {} differ in shape", describe(tensors.front()), describe(tensor));
    }
    layers.push_back(reshaped(tensor, layer));
  }
  return cat(layers, axis);
}

Tensor flip(const Tensor& input, const Dims& dims, Location where) {
  const OpScope scope("flip", where);
  Tensor result = at_least_1d(input);
  const ir::Shape shape = shape_of(result);
  for (const int64_t axis : to_axes(dims, input.dim())) result = sliced(result, axis, shape[axis] - 1, shape[axis], -1);
  return reshaped(result, shape_of(input));
}

Tensor repeat(const Tensor& input, const Sizes& repeats, Location where) {
  const OpScope scope("repeat", where);
  const ir::Shape counts = to_shape(repeats);
  if (std::ssize(counts) < input.dim()) fail("the repeats {} are too few for {}", describe(counts), describe(input));
  ir::Shape shape = joined(ir::Shape(counts.size() - input.dim(), 1), shape_of(input));
  Tensor result = reshaped(input, shape);
  for (int64_t axis = 0; axis < std::ssize(counts); ++axis) {
    if (counts[axis] == 1) continue;
    ir::Shape split = shape;
    split.insert(split.begin() + axis, 1);
    shape[axis] *= counts[axis];
    result = reshaped(broadcast_to(reshaped(result, split), with_size(split, axis, counts[axis])), shape);
  }
  return result;
}

Tensor pad(const Tensor& input, const Sizes& padding, std::string_view mode, const Scalar& value, Location where) {
  const OpScope scope("pad", where);
  if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail(R"(mode must be "constant", "reflect", "replicate" or "circular", not "{}")", mode);
  }
  if (mode != "constant" && value != 0) fail(R"(a value has no meaning for "{}")", mode);
  const int64_t pairs = std::ssize(padding) / 2;
  if (padding.size() % 2 != 0 || pairs > input.dim()) {
    fail("needs two amounts for each of the last dimensions of {}, but has {}", describe(input), padding.size());
  }
  Tensor result = reshaped(input, shape_of(input));
  if (mode == "reflect" && pairs < 3) result = autocast_operand("reflection_pad", result);
  if (mode == "replicate") result = autocast_operand("replication_pad", result);
  for (int64_t i = 0; i < pairs; ++i) {
    result = pad_axis(result, input.dim() - 1 - i, to_expr(padding[2 * i]), to_expr(padding[2 * i + 1]), mode, value);
  }
  return result;
}

}  // namespace hagane
