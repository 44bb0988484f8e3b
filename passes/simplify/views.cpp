#include "ir/region.h"
#include "passes/simplify/rules.h"

namespace hagane::passes {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Op;
using ir::Region;
using ir::Shape;
using ir::Term;
using ir::Terms;
namespace attr = ir::attr;

/// How many views in a row a rule looks through.
constexpr int kMaxChain = ir::kMaxRank + 2;

Term under_reshape(const Term& x) { return x.op() == Op::Reshape ? x.operand(0) : x; }

bool is_one_element(const Term& x) { return std::ranges::count(x.shape(), 1) == x.rank(); }

/// The patch, if `y` reads just what an overwrite wrote.
Term forward_patch(const Term& y) {
  Terms slices;
  Term source = y;
  for (; source.op() == Op::Slice && std::ssize(slices) < kMaxChain; source = source.operand(0))
    slices.push_back(source);
  Region region = source.op() == Op::Strided ? Region::of(source) : Region::whole(source.shape());
  source = under_reshape(source.op() == Op::Strided ? source.operand(0) : source);
  if (source.op() != Op::Overwrite) return {};
  std::ranges::reverse(slices);
  for (const Term& slice : slices) region = region.sliced(slice.producer().attributes);
  const Term patch = source.operand(1);
  const bool same = region.squeezed() == Region::of(source).squeezed();
  return same ? reshape(patch, y.shape()) : Term();
}

Term simplify_permute(const Term& x, const Axes& axes, const Shape& shape) {
  if (x.op() == Op::Permute) {
    Axes composed;
    for (const int64_t axis : axes) composed.push_back(x[attr::kAxes][axis]);
    return permute(x.operand(0), composed);
  }
  Axes moved = axes;
  std::erase_if(moved, [&](int64_t axis) { return x.size(axis) == 1; });
  return std::ranges::is_sorted(moved) ? reshape(x, shape) : Term();
}

/// The operand of a concatenation that a slice takes exactly.
Term pick_part(const Term& joined, const Term& y) {
  const int64_t axis = y[attr::kAxis];
  if (joined[attr::kAxis] != axis || y[attr::kStep] != 1) return {};
  // Searching a long list for each of many slices would take quadratic time.
  constexpr size_t kMaxParts = 64;
  Expr start = 0;
  for (size_t i = 0; i < std::min(joined.producer().operands.size(), kMaxParts); ++i) {
    const Term part = joined.operand(i);
    if (start == y[attr::kStart] && part.size(axis) == y.size(axis)) return part;
    start += part.size(axis);
  }
  return {};
}

Term simplify_slice(const Term& x, const Term& y) {
  const int64_t axis = y[attr::kAxis];
  const Expr& start = y[attr::kStart];
  const int64_t step = y[attr::kStep];
  if (step != 1 && y.size(axis) == 1) return slice(x, axis, start, 1);
  if (step == 1 && start == 0 && y.shape() == x.shape()) return x;
  int64_t merged = 0;
  if (x.op() == Op::Slice && x[attr::kAxis] == axis && !__builtin_mul_overflow(step, x[attr::kStep], &merged)) {
    return slice(x.operand(0), axis, x[attr::kStart] + start * x[attr::kStep], y.size(axis), merged);
  }
  return x.op() == Op::Concat ? pick_part(x, y) : forward_patch(y);
}

/// Plain views keep the axes apart, where `strided` has to divide a flat position up again.
Term simplify_strided(const Term& x, const Term& y) {
  Region region = Region::of(y);
  if (x.op() == Op::Reshape) return strided(x.operand(0), region.offset, region.shape, region.strides);
  if (const Term patch = forward_patch(y)) return patch;
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (region.strides[axis] == 0) region.shape[axis] = 1;
  }
  const std::optional<ir::Block> block = as_block(region, ir::element_count(x.shape()));
  return block ? broadcast(block->read(x, region.shape), y.shape()) : Term();
}

/// Layouts are chosen by the permutations that ops see, so a barrier goes below those.
Term simplify_barrier(const Term& x, const Term& y) {
  int views = 0;
  for (Term view = x; view.op() == Op::Permute || view.op() == Op::Reshape; view = view.operand(0)) {
    if (++views > kMaxChain) return {};
  }
  return views > 0 ? x.emit(x.op(), {y.emit(Op::Barrier, {x.operand(0)})}, x.producer().attributes) : Term();
}

Term simplify_overwrite(const Term& y) {
  const Term base = y.operand(0);
  const Term patch = y.operand(1);
  const Region region = Region::of(y);
  const Expr count = ir::element_count(y.shape());
  if (is_empty(patch)) return base;
  if (ir::element_count(patch.shape()) != count) return {};
  if (const std::optional<ir::Block> block = as_block(region, count)) return reshape(block->arrange(patch), y.shape());
  return base.op() == Op::Constant ? Term() : overwrite(zeros_like(y), patch, region.offset, region.strides);
}

Term simplify_concat(const Term& y) {
  Terms parts = y.operands();
  const bool dropped = std::erase_if(parts, is_empty) > 0;
  return dropped || parts.size() == 1 ? concat(parts, y[attr::kAxis]) : Term();
}

/// What `x` has among its zeros, if it is an overwrite of zeros, or a permutation of one that writes a slice.
std::optional<ir::Patch> patch_among_zeros(const Term& x) {
  const Term written = x.op() == Op::Permute ? x.operand(0) : x;
  if (written.op() != Op::Overwrite || constant_value(written.operand(0)) != ir::Literal(x.dtype(), 0))
    return std::nullopt;
  const Region region = Region::of(written);
  if (x.op() != Op::Permute) return ir::Patch{written.operand(1), region};

  if (region.strides != ir::row_major_strides(written.shape())) return std::nullopt;
  const Term patch = permute(written.operand(1), x[attr::kAxes]);
  const Shape strides = ir::row_major_strides(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::optional<Expr> start = divide_exactly(region.offset, region.strides[x[attr::kAxes][axis]]);
    Shape sliced = x.shape();
    sliced[axis] = patch.size(axis);
    if (start && sliced == patch.shape() && prove_le(*start + sliced[axis], x.size(axis)))
      return ir::Patch{patch, {*start * strides[axis], sliced, strides}};
  }
  return std::nullopt;
}

}  // namespace

Term join_padded_terms(const Term& sum) {
  constexpr size_t kMostTerms = 16;
  std::vector<ir::Patch> patches;
  Terms pending = sum.operands();
  while (!pending.empty()) {
    const Term term = under_reshape(pending.back());
    pending.pop_back();
    if (term.op() == Op::Add && pending.size() + patches.size() + 2 <= kMostTerms) {
      pending.insert(pending.end(), {term.operand(0), term.operand(1)});
    } else if (std::optional<ir::Patch> patch = patch_among_zeros(term)) {
      patches.push_back(std::move(*patch));
    } else {
      return {};
    }
  }
  for (ir::Patch& patch : patches) patch.term = patch.term + 0.0;  // as the padding would turn -0 into 0
  return join(patches, sum.shape());
}

Term simplify_view(const Term& y) {
  const Term x = y.operand(0);
  if (y.op() == Op::Detach) return x;
  if (const auto value = constant_value(x)) return constant(y, *value, y.shape());
  if (x.op() == Op::Broadcast && is_one_element(x.operand(0))) {
    return broadcast(reshape(x.operand(0), Shape(y.rank(), 1)), y.shape());
  }
  switch (y.op()) {
    case Op::Reshape:
      return x.op() == Op::Reshape || x.shape() == y.shape() ? reshape(under_reshape(x), y.shape()) : Term();
    case Op::Permute: return simplify_permute(x, y[attr::kAxes], y.shape());
    case Op::Broadcast:
      return x.op() == Op::Broadcast ? broadcast(x.operand(0), y.shape()) : x.shape() == y.shape() ? x : Term();
    case Op::Barrier: return simplify_barrier(x, y);
    case Op::Slice: return simplify_slice(x, y);
    default: return simplify_strided(x, y);
  }
}

Term simplify_movement(const Term& y) {
  switch (y.op()) {
    case Op::Overwrite: return simplify_overwrite(y);
    case Op::Concat: return simplify_concat(y);
    default: return is_scatter(y.op()) && is_empty(y.operand(1)) ? y.operand(0) : Term();
  }
}

}  // namespace hagane::passes
