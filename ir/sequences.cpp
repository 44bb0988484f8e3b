#include "ir/sequences.h"

#include <array>
#include <cmath>

#include "ir/pointwise.h"

namespace hagane::ir {
namespace {

using Row = std::vector<Literal>;

Row scan(const Row& factors, const Row& terms) {
  const DType dtype = scan_dtype(terms.front().dtype());
  const auto apply = [&](Op op, const Literal& a, const Literal& b) {
    return *apply_pointwise(op, std::array{a.cast(dtype), b.cast(dtype)}, dtype);
  };
  Row results;
  Literal running(dtype, 0);
  for (size_t i = 0; i < terms.size(); ++i)
    results.push_back(running = apply(Op::Add, apply(Op::Mul, factors[i], running), terms[i]));
  return results;
}

Row running_argmax(const Row& row) {
  Row results;
  size_t best = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    const bool no_less = apply_pointwise(Op::Le, std::array{row[best], row[i]}, DType::Bool)->integer() != 0;
    if (no_less || std::isnan(row[i].real())) best = i;
    results.emplace_back(DType::Int64, best);
  }
  return results;
}

Row sorted_positions(const Row& keys) {
  Row places;
  for (size_t i = 0; i < keys.size(); ++i) places.emplace_back(DType::Int64, i);
  std::ranges::sort(places, {},
                    [&](const Literal& place) { return std::pair(keys[place.integer()].integer(), place.integer()); });
  return places;
}

/// Where each row along `axis` starts.
std::vector<int64_t> row_starts(Sizes sizes, int64_t axis) {
  const Sizes strides = row_major_strides(sizes);
  sizes[axis] = 1;
  return positions(0, sizes, strides);
}

}  // namespace

void interpret_sequence(const Node& node, std::span<const Array* const> operands, Array& result) {
  if (result.count() == 0) return;
  const int64_t axis = node.attributes[attr::kAxis];
  const int64_t stride = row_major_strides(result.sizes())[axis];
  const std::vector<int64_t> sources = row_starts(operands[0]->sizes(), axis);
  const std::vector<int64_t> targets = row_starts(result.sizes(), axis);
  for (size_t row = 0; row < sources.size(); ++row) {
    const auto read = [&](const Array* operand) {
      Row elements;
      for (int64_t i = 0; i < operand->sizes()[axis]; ++i) elements.push_back((*operand)[sources[row] + i * stride]);
      return elements;
    };
    const Row first = read(operands[0]);
    const Row elements = node.op == Op::Scan        ? scan(first, read(operands[1]))
                         : node.op == Op::CumArgmax ? running_argmax(first)
                                                    : sorted_positions(first);
    for (int64_t i = 0; i < result.sizes()[axis]; ++i) result.set(targets[row] + i * stride, elements[i]);
  }
}

}  // namespace hagane::ir
