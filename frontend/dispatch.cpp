#include "frontend/dispatch.h"

#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/context.h"
#include "frontend/core/devices.h"
#include "frontend/core/interception.h"
#include "frontend/core/op_node.h"
#include "frontend/ops/promotion.h"

namespace hagane {
namespace detail {
namespace {

using ir::Expr;
using ir::Op;

/// Reads the operands with one expression for all sizes that guards have made equal.
std::vector<Variable> read_operands(const std::vector<Tensor>& operands) {
  std::vector<Variable> variables;
  variables.reserve(operands.size());
  for (const Tensor& operand : operands) variables.push_back(read(impl_of(operand)));
  for (const Tensor& operand : operands) require_usable_on(context().site.device, *Access::impl(operand));
  if (context().symbols != nullptr) {
    for (Variable& variable : variables) variable = crop(variable, canonical_shape(variable.type().shape));
  }
  return variables;
}

/// A type rule cannot judge symbols, and its messages should have numbers, so it sees the call at hand first.
void check_with_hints(Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes) {
  bool is_symbolic = false;
  const auto hint = [&](const Expr& size) {
    is_symbolic |= !size.is_constant();
    return Expr(size_hint(size));
  };
  std::vector<ir::TensorType> types(operands.size());
  std::ranges::transform(operands, types.begin(), type_of);
  for (ir::TensorType& type : types) std::ranges::transform(type.shape, type.shape.begin(), hint);
  const ir::Attributes settings = attributes.with_sizes(hint);
  if (is_symbolic) ir::infer_types(op, types, settings, current_origin());
}

std::shared_ptr<DispatchMode> handler_among(const std::vector<Tensor>& operands) {
  for (const Tensor& operand : operands) {
    if (const auto& handler = impl_of(operand).handler) return handler;
  }
  return nullptr;
}

std::vector<Variable> apply_to(Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes) {
  const std::vector<Variable> variables = read_operands(operands);
  if (context().symbols == nullptr) return apply_all(op, variables, attributes);
  const ir::Attributes renamed = attributes.with_sizes(canonical_size);
  check_with_hints(op, operands, renamed);
  if (op == Op::Reshape) return {with_own_edge(reshape(variables.at(0), renamed[ir::attr::kShape]))};
  return apply_all(op, variables, renamed);
}

/// The one point that ops go through: recording, the tape, and then interception. The first `count` results are
/// given as tensors, whose dimensions lie in `order` if there is one.
std::vector<Tensor> dispatch(Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes,
                             const std::optional<ir::Axes>& order, size_t count) {
  std::vector<Variable> results = apply_to(op, operands, attributes);
  const std::shared_ptr<DispatchMode> handler = handler_among(operands);
  auto* const taped = dynamic_cast<OpNode*>(results.front().edge.node.get());
  for (size_t i = 0; taped != nullptr && i < operands.size(); ++i) taped->watch(i, *impl_of(operands[i]).storage);
  if (op != Op::Reshape) {
    const Value first = results.front().value;
    results = intercept(first, std::move(results), handler);
  }
  std::vector<Tensor> tensors;
  for (const Variable& result : std::span(results).first(std::min(count, results.size()))) {
    tensors.push_back(order ? make_tensor(result, *order) : make_tensor(result));
    Access::impl(tensors.back())->handler = handler;
  }
  if (taped != nullptr) taped->watch(operands.size(), *Access::impl(tensors.front())->storage);
  return tensors;
}

/// The memory order of the first operand that is not broadcast.
ir::Axes pointwise_order(const std::vector<Tensor>& operands, int rank) {
  for (const Tensor& operand : operands) {
    const Layout& layout = *impl_of(operand).layout;
    if (without_repeats(layout).sizes == layout.sizes) return memory_order(layout);
  }
  return identity_order(rank);
}

Tensor record_aligned(Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes) {
  const int rank = impl_of(operands.at(0)).layout->rank();
  return dispatch(op, operands, attributes, pointwise_order(operands, rank), 1).front();
}

Tensor cloned(const TensorImpl& tensor, const ir::Axes& order) {
  Tensor copy = make_tensor(with_own_edge(read(tensor)), order);
  Access::impl(copy)->handler = tensor.handler;
  return copy;
}

std::optional<Expr> broadcast_size(const Expr& a, const Expr& b) {
  if (proves_equal(b, 1)) return a;
  if (proves_equal(a, 1)) return b;
  if (size_hint(a) == size_hint(b)) return same_size(a, b) ? std::optional(a) : std::nullopt;
  if (size_hint(b) == 1 && same_size(b, 1)) return a;
  if (size_hint(a) == 1 && same_size(a, 1)) return b;
  return std::nullopt;
}

}  // namespace

std::string describe(const ir::Shape& shape) {
  ir::Shape hints(shape.size());
  std::ranges::transform(shape, hints.begin(), size_hint);
  return ir::to_string(hints);
}

std::string describe(const Tensor& tensor) {
  return tensor.defined() ? fmt::format("{}{}", tensor.dtype(), describe(shape_of(tensor))) : "an undefined tensor";
}

std::vector<Tensor> record_all(Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes) {
  if (ir::is_pointwise(op)) return {record_aligned(op, operands, attributes)};
  return dispatch(op, operands, attributes, std::nullopt, SIZE_MAX);
}

Tensor record(Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes) {
  if (ir::is_pointwise(op)) return record_aligned(op, operands, attributes);
  return dispatch(op, operands, attributes, std::nullopt, 1).front();
}

Tensor record_pointwise(Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes) {
  ir::Shape shape;
  for (const Tensor& operand : operands) {
    auto joined = broadcast_shapes(shape, shape_of(operand));
    if (!joined) fail("cannot broadcast the shapes {} and {} together", describe(shape), describe(shape_of(operand)));
    shape = std::move(*joined);
  }
  std::vector<Tensor> aligned;
  aligned.reserve(operands.size());
  for (const Tensor& operand : operands) aligned.push_back(broadcast_to(operand, shape));
  return record_aligned(op, aligned, attributes);
}

void write(const Tensor& destination, const Tensor& value) {
  if (destination.dtype() != value.dtype() || !same_shape(shape_of(destination), shape_of(value))) {
    fail("cannot write {} into {}", describe(value), describe(destination));
  }
  const TensorImpl& target = impl_of(destination);
  require_usable_on(target.storage->device, impl_of(value));
  write(target, read(impl_of(value)));
}

Tensor cast(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : record(Op::Cast, {tensor}, {ir::attr::kDType(dtype)});
}

Tensor scalar_tensor(const Scalar& value, DType dtype, const ir::Shape& shape) {
  if (const auto known = known_value(value)) return make_tensor({make_constant(known->cast(dtype), shape)});
  const TracedScalar& traced = *traced_here(value);
  Value scalar = traced.argument >= 0 ? context().trace->scalar_argument(traced.argument)
                                      : make_node(Op::Size, {}, {ir::attr::kSize(to_expr(traced.size))});
  if (scalar.type().dtype != dtype) scalar = make_node(Op::Cast, {scalar}, {ir::attr::kDType(dtype)});
  return make_tensor(broadcast(reshape({scalar}, ir::Shape(shape.size(), 1)), shape));
}

ir::Shape shape_of(const Tensor& tensor) { return canonical_shape(impl_of(tensor).layout->sizes); }

ir::TensorType type_of(const Tensor& tensor) { return {tensor.dtype(), shape_of(tensor)}; }

int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (dim < -count || dim >= count) fail("dimension {} is out of range [{}, {}]", dim, -count, count - 1);
  return dim < 0 ? dim + count : dim;
}

std::optional<ir::Shape> broadcast_shapes(const ir::Shape& a, const ir::Shape& b) {
  ir::Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::optional<Expr> size = broadcast_size(a[a.size() - back], b[b.size() - back]);
    if (!size) return std::nullopt;
    result[result.size() - back] = *size;
  }
  return canonical_shape(std::move(result));
}

Tensor broadcast_to(const Tensor& tensor, const ir::Shape& shape) {
  return std::ranges::equal(shape_of(tensor), shape, proves_equal) ? tensor : tensor.expand(to_sizes(shape));
}

}  // namespace detail

Tensor Tensor::clone(Location where) const {
  const detail::OpScope scope("clone", where);
  const detail::TensorImpl& self = detail::impl_of(*this);
  return detail::cloned(self, memory_order(*self.layout));
}

Tensor Tensor::contiguous(Location where) const {
  const detail::OpScope scope("contiguous", where);
  const detail::TensorImpl& self = detail::impl_of(*this);
  return is_row_major(*self.layout) ? *this : detail::cloned(self, detail::identity_order(self.layout->rank()));
}

Tensor Tensor::copy_(const Tensor& source, Location where) const {
  const detail::OpScope scope("copy_", where);
  detail::write(*this, detail::broadcast_to(source.to(device(), dtype()), detail::shape_of(*this)));
  return *this;
}

Tensor Tensor::fill_(const Scalar& value, Location where) const {
  const detail::OpScope scope("fill_", where);
  // Unlike other writes, filling is well defined for elements that share memory.
  const detail::TensorImpl& self = detail::impl_of(*this);
  const detail::Layout distinct = without_repeats(*self.layout);
  const Tensor target = distinct == *self.layout ? *this : make_view(self, distinct, std::nullopt);
  detail::write(target, detail::to_stored_value(value, dtype(), distinct.sizes));
  return *this;
}

}  // namespace hagane
