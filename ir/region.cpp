#include "ir/region.h"

#include <unordered_map>

#include "ir/hash.h"
#include "ir/polynomial.h"

namespace hagane::ir {
namespace {

/// The axes from the longest stride to the shortest when all symbols are large. This only guides the proofs.
Axes by_falling_stride(const Shape& strides) {
  std::vector<double> lengths;
  for (const Expr& stride : strides) {
    auto length = static_cast<double>(stride.constant());
    for (const Monomial& monomial : stride.monomials()) {
      auto product = static_cast<double>(monomial.coefficient);
      for (size_t degree = 0; degree < monomial.factors.size(); ++degree) product *= 1e6;
      length += product;
    }
    lengths.push_back(length < 0 ? -length : length);
  }
  Axes axes = axis_range(0, std::ssize(strides));
  std::ranges::sort(axes, {}, [&](int64_t axis) { return std::pair(-lengths[axis], axis); });
  return axes;
}

/// The one axis along which the block falls short of its frame, or else the first.
std::optional<size_t> cut_axis(const Block& block) {
  const size_t axis = std::ranges::mismatch(block.sizes, block.frame).in1 - block.sizes.begin();
  if (axis == block.sizes.size()) return 0;
  const auto rest = [&](const Shape& shape) { return std::span(shape).subspan(axis + 1); };
  return std::ranges::equal(rest(block.sizes), rest(block.frame)) ? std::optional(axis) : std::nullopt;
}

}  // namespace

Region Region::of(const Term& node) {
  const Shape& shape = node.op() == Op::Overwrite ? node.operand(1).shape() : node.shape();
  return {node[attr::kOffset], shape, node[attr::kStrides]};
}

Region Region::sliced(const Attributes& slice) const {
  const int64_t axis = slice[attr::kAxis];
  Region part = *this;
  part.offset += slice[attr::kStart] * strides[axis];
  part.shape[axis] = slice[attr::kSize];
  if (part.shape[axis] != 1) part.strides[axis] *= slice[attr::kStep];
  return part;
}

Region Region::squeezed() const {
  Region result = {offset, {}, {}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

// It is if each stride steps over everything that the shorter ones reach.
bool is_one_to_one(const Region& region) {
  const auto [offset, shape, strides] = region.squeezed();
  Axes axes = by_falling_stride(strides);
  std::ranges::reverse(axes);
  Expr reach = 0;
  for (const int64_t axis : axes) {
    const Expr length = prove_le(0, strides[axis]) ? strides[axis] : -strides[axis];
    if (!prove_lt(reach, length)) return false;
    reach += length * (shape[axis] - 1);
  }
  return true;
}

std::optional<Block> as_block(const Region& region, const Expr& count) {
  Region steps = region.squeezed();
  if (std::ranges::count(steps.strides, 1) == 0) {
    steps.shape.emplace_back(1);
    steps.strides.emplace_back(1);
  }
  if (steps.shape.size() > kMaxRank) return std::nullopt;

  Block block;
  block.order.resize(steps.shape.size());
  Expr span = count;  // elements in one step of the previous axis
  Expr offset = steps.offset;
  for (const int64_t axis : by_falling_stride(steps.strides)) {
    const Expr& stride = steps.strides[axis];
    const std::optional<Expr> extent = prove_le(0, stride) ? divide_exactly(span, stride) : std::nullopt;
    if (!extent) return std::nullopt;
    const auto [start, rest] = polynomial::divide(offset, stride);
    if (!prove_le(0, start) || !prove_le(start + steps.shape[axis], *extent)) return std::nullopt;
    block.order[axis] = std::ssize(block.frame);
    block.frame.push_back(*extent);
    block.starts.push_back(start);
    block.sizes.push_back(steps.shape[axis]);
    span = stride;
    offset = rest;
  }
  return offset == 0 && element_count(block.frame) == count ? std::optional(std::move(block)) : std::nullopt;
}

Term Block::read(const Term& x, const Shape& shape) const {
  Term block = reshape(x, frame);
  for (int axis = 0; axis < std::ssize(frame); ++axis) block = slice(block, axis, starts[axis], sizes[axis]);
  return reshape(permute(block, order), shape);
}

std::vector<Region> Block::margins() const {
  std::vector<Region> found;
  Region rest = Region::whole(frame);
  for (size_t axis = 0; axis < frame.size(); ++axis) {
    const Expr end = starts[axis] + sizes[axis];
    const auto add = [&](const Expr& start, const Expr& width, int64_t copies) {
      if (width == 0) return;
      Region& margin = found.emplace_back(rest);
      margin.offset += start * rest.strides[axis];
      margin.shape[axis] = width;
      margin.shape.insert(margin.shape.begin(), copies);
      margin.strides.insert(margin.strides.begin(), end * rest.strides[axis]);
    };
    const bool symmetric = starts[axis] == frame[axis] - end;
    add(0, starts[axis], symmetric ? 2 : 1);
    if (!symmetric) add(end, frame[axis] - end, 1);
    rest.offset += starts[axis] * rest.strides[axis];
    rest.shape[axis] = sizes[axis];
  }
  return found;
}

Term Block::arrange(const Term& elements) const {
  Shape permuted;
  for (const int64_t axis : order) permuted.push_back(sizes[axis]);
  return permute(reshape(elements, permuted), inverse_permutation(order));
}

Term join(std::span<const Patch> parts, const Shape& shape) {
  const Expr count = element_count(shape);
  std::vector<Block> blocks;
  std::unordered_map<Expr, size_t, Hasher> by_start;
  for (const Patch& part : parts) {
    const std::optional<Block> block = as_block(part.region, count);
    const std::optional<size_t> axis = block ? cut_axis(*block) : std::nullopt;
    if (!axis) return {};
    blocks.push_back(*block);
    if (block->frame != blocks[0].frame || axis != cut_axis(blocks[0])) return {};
    by_start.emplace(block->starts[*axis], blocks.size() - 1);
  }

  const size_t axis = *cut_axis(blocks[0]);
  std::vector<size_t> order;
  Expr end = 0;
  while (auto next = by_start.extract(end)) {
    order.push_back(next.mapped());
    end += blocks[next.mapped()].sizes[axis];
  }
  if (order.size() != parts.size() || end != blocks[0].frame[axis]) return {};

  Terms pieces;
  for (const size_t i : order) pieces.push_back(blocks[i].arrange(parts[i].term));
  return reshape(concat(pieces, static_cast<int64_t>(axis)), shape);
}

}  // namespace hagane::ir
