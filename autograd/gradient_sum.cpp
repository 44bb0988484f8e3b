#include "autograd/gradient_sum.h"

#include <unordered_map>

#include "ir/hash.h"

namespace hagane::autograd {
namespace {

using ir::Block;
using ir::Expr;
using ir::Shape;
using ir::Term;

/// The one axis along which the block falls short of its frame, or else the first.
std::optional<size_t> cut_axis(const Block& block) {
  const size_t axis = std::ranges::mismatch(block.sizes, block.frame).in1 - block.sizes.begin();
  if (axis == block.sizes.size()) return 0;
  const auto rest = [&](const Shape& shape) { return std::span(shape).subspan(axis + 1); };
  return std::ranges::equal(rest(block.sizes), rest(block.frame)) ? std::optional(axis) : std::nullopt;
}

/// The parts as one value of `shape`, if they lie side by side and cover it.
Term join(std::span<const Gradient> parts, const Shape& shape) {
  const Expr count = ir::element_count(shape);
  std::vector<Block> blocks;
  std::unordered_map<Expr, size_t, ir::Hasher> by_start;
  for (const Gradient& part : parts) {
    const std::optional<Block> block = as_block(*part.region, count);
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

  ir::Terms pieces;
  for (const size_t i : order) pieces.push_back(blocks[i].arrange(parts[i].term));
  return reshape(concat(pieces, static_cast<int64_t>(axis)), shape);
}

Term add_at(const Term& base, const Gradient& part, const Shape& shape) {
  const auto& [offset, sizes, strides] = *part.region;
  if (!base) return overwrite(constant(part.term, {part.term.dtype(), 0}, shape), part.term, offset, strides);
  return overwrite(base, strided(base, offset, sizes, strides) + part.term, offset, strides);
}

}  // namespace

void GradientSum::add(const Gradient& gradient) {
  if (!gradient.term) return;
  if (!gradient.region) {
    dense_ = dense_ ? gradient.term + dense_ : gradient.term;
  } else if (!parts_.empty() && parts_.back().region == gradient.region) {
    parts_.back().term = gradient.term + parts_.back().term;
  } else {
    parts_.push_back(gradient);
  }
}

Term GradientSum::total(const Shape& shape) {
  if (parts_.empty()) return dense_;
  if (const Term joined = join(parts_, shape)) {
    add(joined);
  } else {
    for (const Gradient& part : parts_) dense_ = add_at(dense_, part, shape);
  }
  parts_.clear();
  return dense_;
}

}  // namespace hagane::autograd
