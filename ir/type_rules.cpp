// The type rules that the op table names.

#include <array>

#include "ir/callee.h"
#include "ir/composites.h"
#include "ir/requirements.h"

namespace hagane::ir {
namespace {

/// What a type rule looks at. The number of operands, if fixed, and the attributes' names are already checked.
struct Call {
  Op op;
  std::span<const TensorType> operands;
  const Attributes& attributes;
  const Origin& origin;
};

std::string attribute_names(const Attributes& attributes) {
  std::string names;
  for (const Attribute& item : attributes.items()) names.append(names.empty() ? "" : " ").append(item.name);
  return names;
}

void require_signature(const Call& call) {
  const OpInfo& expected = info(call.op);
  if (expected.operands >= 0 && std::ssize(call.operands) != expected.operands) {
    fail(call.origin, "takes {} operand{}, not {}", expected.operands, expected.operands == 1 ? "" : "s",
         call.operands.size());
  }
  const std::string names = attribute_names(call.attributes);
  if (names != expected.attributes)
    fail(call.origin, "takes the attributes {{{}}}, not {{{}}}", expected.attributes, names);
}

bool may_be_empty(const Shape& shape) {
  return !std::ranges::all_of(shape, [](const Expr& size) { return prove_le(1, size); });
}

/// Fails if the places offset + i . strides, for i within `shape`, provably leave [0, extent).
void require_inside(const Call& call, const Expr& offset, const Shape& shape, const Shape& strides,
                    const Expr& extent) {
  if (may_be_empty(shape)) return;
  Expr first = offset;
  Expr last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (prove_le(0, strides[axis]) ? last : first) += (shape[axis] - 1) * strides[axis];
  }
  if (prove_lt(first, 0) || prove_le(extent, last)) {
    fail(call.origin, "reaches from element {} to {}, where {} has {}", first, last, call.operands[0], extent);
  }
}

void require_region(const Call& call, const Shape& shape) {
  const Shape& strides = call.attributes[attr::kStrides];
  if (strides.size() != shape.size()) {
    fail(call.origin, "the strides {} do not suit the shape {}", to_string(strides), to_string(shape));
  }
  require_inside(call, call.attributes[attr::kOffset], shape, strides, element_count(call.operands[0].shape));
}

/// Checks the indices of a gather or a scatter, which start at operand `first`, and gives their shape.
Shape index_shape(const Call& call, size_t first) {
  const Axes& axes = call.attributes[attr::kAxes];
  if (axes.empty() || call.operands.size() != first + axes.size()) {
    fail(call.origin, "needs an index for each of one or more axes, but has the axes {} and {} operands",
         to_string(axes), call.operands.size());
  }
  const TensorType& base = call.operands[0];
  const TensorType& leader = call.operands[first];
  for (const TensorType& index : call.operands.subspan(first)) {
    if (index.dtype != DType::Int32 && index.dtype != DType::Int64) {
      fail(call.origin, "indices must be i32 or i64, not {}", index);
    }
    require_shape(call.origin, "each index", index, leader.shape);
  }
  for (const int64_t axis : axes) require_axis(call.origin, base, axis);
  if (leader.rank() != base.rank()) fail(call.origin, "cannot index {} with {}: their ranks differ", base, leader);
  for (int axis = 0; axis < base.rank(); ++axis) {
    const auto uses = std::ranges::count(axes, axis);
    if (uses > 1) fail(call.origin, "axis {} is indexed twice", axis);
    if (uses == 0 && base.shape[axis] != leader.shape[axis]) {
      fail(call.origin, "cannot index {} with {}: their sizes differ along axis {}", base, leader, axis);
    }
  }
  return leader.shape;
}

namespace rule {

TensorType given(const Call& call) { return {call.attributes[attr::kDType], call.attributes[attr::kShape]}; }

TensorType constant(const Call& call) { return {call.attributes[attr::kValue].dtype(), call.attributes[attr::kShape]}; }

TensorType iota(const Call& call) {
  TensorType type = {DType::Int64, call.attributes[attr::kShape]};
  require_axis(call.origin, type, call.attributes[attr::kAxis]);
  return type;
}

TensorType size(const Call& /*call*/) { return {DType::Int64, {}}; }

TensorType same(const Call& call) {
  for (const TensorType& operand : call.operands) {
    if (operand != call.operands[0])
      fail(call.origin, "the operands {} and {} differ in type", call.operands[0], operand);
  }
  return call.operands[0];
}

TensorType numbers(const Call& call) {
  if (call.operands[0].dtype == DType::Bool) fail(call.origin, "needs numbers, not {}", call.operands[0]);
  return same(call);
}

TensorType floats(const Call& call) {
  require_floats(call.origin, call.operands[0]);
  return same(call);
}

TensorType integers(const Call& call) {
  if (!is_integer(call.operands[0].dtype)) fail(call.origin, "needs integers, not {}", call.operands[0]);
  return same(call);
}

TensorType bits(const Call& call) {
  if (is_floating_point(call.operands[0].dtype)) fail(call.origin, "needs integers or bools, not {}", call.operands[0]);
  return same(call);
}

TensorType comparison(const Call& call) { return {DType::Bool, same(call).shape}; }

TensorType cast(const Call& call) { return {call.attributes[attr::kDType], call.operands[0].shape}; }

TensorType bitcast(const Call& call) {
  const DType from = call.operands[0].dtype;
  const DType to = call.attributes[attr::kDType];
  if (from == DType::Bool || to == DType::Bool || element_size(from) != element_size(to)) {
    fail(call.origin, "cannot read the bits of {} as {}", call.operands[0], to);
  }
  return cast(call);
}

TensorType select(const Call& call) {
  require_type(call.origin, "the condition", call.operands[0], {DType::Bool, call.operands[1].shape});
  return same({call.op, call.operands.subspan(1), call.attributes, call.origin});
}

TensorType philox(const Call& call) {
  if (call.operands[0].dtype != DType::Int64) fail(call.origin, "needs i64, not {}", call.operands[0]);
  return same(call);
}

TensorType reshape(const Call& call) {
  const TensorType& from = call.operands[0];
  TensorType to = {from.dtype, call.attributes[attr::kShape]};
  require_valid(call.origin, to);
  if (element_count(from.shape) != element_count(to.shape)) {
    fail(call.origin, "cannot turn {} into shape {}: they have {} and {} elements", from, to_string(to.shape),
         element_count(from.shape), element_count(to.shape));
  }
  return to;
}

TensorType permute(const Call& call) {
  const TensorType& from = call.operands[0];
  const Axes& axes = call.attributes[attr::kAxes];
  if (!std::ranges::is_permutation(axes, axis_range(0, from.rank())))
    fail(call.origin, "{} is not an order of the axes of {}", to_string(axes), from);
  TensorType to = {from.dtype, {}};
  for (const int64_t axis : axes) to.shape.push_back(from.shape[axis]);
  return to;
}

TensorType broadcast(const Call& call) {
  const TensorType& from = call.operands[0];
  const Shape& shape = call.attributes[attr::kShape];
  if (!std::ranges::equal(from.shape, shape,
                          [](const Expr& old, const Expr& size) { return old == 1 || old == size; })) {
    fail(call.origin, "cannot broadcast {} to shape {}", from, to_string(shape));
  }
  return {from.dtype, shape};
}

TensorType slice(const Call& call) {
  TensorType type = call.operands[0];
  const int64_t axis = call.attributes[attr::kAxis];
  const int64_t step = call.attributes[attr::kStep];
  const Expr& count = call.attributes[attr::kSize];
  require_axis(call.origin, type, axis);
  if (step == 0) fail(call.origin, "the step cannot be 0");
  require_inside(call, call.attributes[attr::kStart], {count}, {step}, type.shape[axis]);
  type.shape[axis] = count;
  return type;
}

TensorType strided(const Call& call) {
  require_region(call, call.attributes[attr::kShape]);
  return {call.operands[0].dtype, call.attributes[attr::kShape]};
}

TensorType overwrite(const Call& call) {
  const TensorType& base = call.operands[0];
  const TensorType& patch = call.operands[1];
  if (patch.dtype != base.dtype) fail(call.origin, "cannot write {} into {}", patch, base);
  require_region(call, patch.shape);
  return base;
}

TensorType concat(const Call& call) {
  if (call.operands.empty()) fail(call.origin, "needs at least one operand");
  const TensorType& first = call.operands[0];
  const int64_t axis = call.attributes[attr::kAxis];
  require_axis(call.origin, first, axis);
  TensorType type = first;
  Expr total = 0;
  for (const TensorType& part : call.operands) {
    if (part.rank() == first.rank()) type.shape[axis] = part.shape[axis];
    if (part != type) fail(call.origin, "cannot join {} and {} along axis {}", first, part, axis);
    total += part.shape[axis];
  }
  type.shape[axis] = total;
  return type;
}

TensorType gather(const Call& call) {
  Shape shape = index_shape(call, 1);
  return {call.operands[0].dtype, std::move(shape)};
}

TensorType scatter(const Call& call) {
  const Shape shape = index_shape(call, 2);
  const TensorType& base = call.operands[0];
  require_type(call.origin, "the source", call.operands[1], {base.dtype, shape});
  const std::optional<Op> combiner = scatter_combiner(call.op, call.attributes);
  if (base.dtype == DType::Bool && (combiner == Op::Add || combiner == Op::Mul))
    fail(call.origin, "cannot {} into {}", combiner == Op::Add ? "add" : "multiply", base);
  return base;
}

TensorType positions(const Call& call) {
  require_axis(call.origin, call.operands[0], call.attributes[attr::kAxis]);
  return {DType::Int64, call.operands[0].shape};
}

TensorType scan(const Call& call) { return {numbers(call).dtype, positions(call).shape}; }

TensorType sort(const Call& call) {
  const TensorType keys = integers(call);
  TensorType type = positions(call);
  const int64_t axis = call.attributes[attr::kAxis];
  type.shape[axis] = call.attributes[attr::kSize];
  if (prove_lt(keys.shape[axis], type.shape[axis]))
    fail(call.origin, "cannot take {} of the {} elements along axis {}", type.shape[axis], keys.shape[axis], axis);
  return type;
}

TensorType reduction(const Call& call) {
  TensorType type = call.operands[0];
  require_ascending_axes(call.origin, type, call.attributes[attr::kAxes]);
  for (const int64_t axis : call.attributes[attr::kAxes]) type.shape[axis] = 1;
  return type;
}

TensorType accumulation(const Call& call) { return {numbers(call).dtype, reduction(call).shape}; }

TensorType position(const Call& call) { return {DType::Int64, reduction(call).shape}; }

TensorType matmul(const Call& call) {
  const TensorType& a = call.operands[0];
  const TensorType& b = call.operands[1];
  const auto refuse = [&](std::string_view why) { fail(call.origin, "cannot multiply {} by {}: {}", a, b, why); };
  if (a.dtype != b.dtype) refuse("their dtypes differ");
  if (a.dtype == DType::Bool) refuse("they are not numbers");
  if (a.rank() < 2 || a.rank() != b.rank()) refuse("they need the same rank, 2 or more");
  if (!std::equal(a.shape.begin(), a.shape.end() - 2, b.shape.begin())) refuse("their batch sizes differ");
  const Expr& depth = b.shape[b.rank() - 2];
  if (a.shape.back() != depth) refuse(fmt::format("inner sizes {} and {} differ", a.shape.back(), depth));
  TensorType type = a;
  type.shape.back() = b.shape.back();
  return type;
}

TensorType invoke(const Call& call) {
  const std::vector<TensorType> types = call_types(call.operands, call.attributes, call.origin);
  const int64_t result = call.attributes[attr::kResult];
  if (result < 0 || result >= std::ssize(types)) fail(call.origin, "the callee has no result {}", result);
  return types[result];
}

TensorType load(const Call& call) {
  const TensorType& memory = call.operands[0];
  const Shape& shape = call.operands[1].shape;
  if (memory.rank() != 1) fail(call.origin, "the memory must have one axis, but is {}", memory);
  require_type(call.origin, "the index", call.operands[1], {DType::Int64, shape});
  require_type(call.origin, "the mask", call.operands[2], {DType::Bool, shape});
  require_type(call.origin, "the value", call.operands[3], {memory.dtype, shape});
  return call.operands[3];
}

TensorType store(const Call& call) { return {load(call).dtype, call.operands[0].shape}; }

}  // namespace rule

/// Indexed by Op: the primitives come first.
constexpr std::array kRules = {
#define HAGANE_RULE(op, name, kind, operands, type_rule, attributes) &rule::type_rule,
    HAGANE_PRIMITIVES(HAGANE_RULE)
#undef HAGANE_RULE
};

std::vector<TensorType> types_of_expansion(const Call& call) {
  Graph scratch;
  std::vector<Value> operands;
  for (const TensorType& type : call.operands) operands.push_back(scratch.append({.op = Op::Input, .types = {type}}));
  std::vector<TensorType> types;
  for (const Value result : expand(scratch, call.op, operands, call.attributes, call.origin)) {
    types.push_back(scratch.type(result));
  }
  return types;
}

}  // namespace

std::vector<TensorType> infer_types(Op op, std::span<const TensorType> operands, const Attributes& attributes,
                                    const Origin& origin) {
  const Origin blamed = named(origin, op);
  const Call call = {op, operands, attributes, blamed};
  require_signature(call);
  std::vector<TensorType> types;
  if (op == Op::Call && !operands.empty()) {
    types = call_types(operands, attributes, blamed);
  } else if (info(op).kind == OpKind::Composite) {
    return types_of_expansion(call);
  } else {
    types.push_back(kRules.at(static_cast<size_t>(op))(call));
  }
  for (const TensorType& type : types) require_valid(blamed, type);
  return types;
}

}  // namespace hagane::ir
