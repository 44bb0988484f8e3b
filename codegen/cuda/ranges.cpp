#include "codegen/cuda/ranges.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

namespace hagane::codegen::cuda {
namespace {

using ir::Op;
using ir::Range;
using ir::loop::Instruction;
using Kind = Instruction::Kind;

constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();

Range all_of(DType dtype) {
  if (!ir::is_integer(dtype)) return {0, 1};
  return {ir::Literal::lowest(dtype).integer(), ir::Literal::highest(dtype).integer()};
}

bool contains(Range outer, Range inner) { return outer.low <= inner.low && inner.high <= outer.high; }
Range either(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

/// Of an operation that takes its extremes at those of its operands.
std::optional<Range> at_corners(Op op, Range a, Range b) {
  std::optional<Range> found;
  for (const int64_t x : {a.low, a.high}) {
    for (const int64_t y : {b.low, b.high}) {
      int64_t z = 0;
      const bool overflows = op == Op::Add   ? __builtin_add_overflow(x, y, &z)
                             : op == Op::Sub ? __builtin_sub_overflow(x, y, &z)
                                             : __builtin_mul_overflow(x, y, &z);
      if (overflows) return std::nullopt;
      found = either(found.value_or(Range{z, z}), {z, z});
    }
  }
  return found;
}

std::optional<Range> of_naturals(Op op, Range a, Range b) {
  constexpr int64_t kLongestShift = 62;
  switch (op) {
    case Op::Div: return Range{0, a.high / std::max<int64_t>(b.low, 1)};
    case Op::Rem: return Range{0, std::min(a.high, std::max<int64_t>(b.high - 1, 0))};
    case Op::Shr: return Range{0, a.high >> std::min(b.low, kLongestShift)};
    case Op::Shl: return b.high > kLongestShift ? std::nullopt : at_corners(Op::Mul, a, {1, int64_t{1} << b.high});
    case Op::And: return Range{0, std::min(a.high, b.high)};
    case Op::Or:
    case Op::Xor: return Range{0, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(a.high | b.high) + 1) - 1)};
    default: return std::nullopt;
  }
}

std::optional<Range> of_apply(const Instruction& apply, Range a, Range b) {
  const bool natural = a.low >= 0 && b.low >= 0;
  if (apply.op == Op::Add || apply.op == Op::Sub || apply.op == Op::Mul) return at_corners(apply.op, a, b);
  if (apply.op == Op::Select) return either(a, b);
  if (apply.op == Op::And && !natural && b.low >= 0) return Range{0, b.high};
  if (apply.is_unsigned && !natural) return std::nullopt;
  if (apply.op == Op::Minimum) return Range{std::min(a.low, b.low), std::min(a.high, b.high)};
  if (apply.op == Op::Maximum) return Range{std::max(a.low, b.low), std::max(a.high, b.high)};
  return natural ? of_naturals(apply.op, a, b) : std::nullopt;
}

std::optional<Range> range_of(const ir::loop::Function& function, const Instruction& instruction,
                              std::span<const Range> known) {
  const auto below = [](int64_t extent) { return Range{0, std::max<int64_t>(extent, 1) - 1}; };
  const std::vector<int>& operands = instruction.operands;
  switch (instruction.kind) {
    case Kind::Constant: return Range{instruction.literal.integer(), instruction.literal.integer()};
    case Kind::Ramp: return below(instruction.type.lanes);
    case Kind::Symbol: return Range{0, std::numeric_limits<int64_t>::max()};
    case Kind::Task: return below(std::min(function.tasks.range().high, kMostBlocks));
    case Kind::Thread: return below(function.threads);
    case Kind::Round: return below(function.rounds.range().high);
    case Kind::Loop: return below(std::max<int64_t>(known[operands[0]].high, 0));
    case Kind::Splat: return known[operands[0]];
    case Kind::Shuffle: return either(known[operands[0]], known[operands[1]]);
    case Kind::Cast:
      if (is_floating_point(function.instructions[operands[0]].type.dtype)) return std::nullopt;
      return known[operands[0]];
    case Kind::Apply:
      if (operands.size() < 2) return std::nullopt;
      return of_apply(instruction, known[operands[operands.size() - 2]], known[operands.back()]);
    default: return std::nullopt;
  }
}

}  // namespace

Ranges::Ranges(const ir::loop::Function& function) : function_(function) {
  for (const Instruction& instruction : function.instructions) {
    const Range all = all_of(instruction.type.dtype);
    const auto range = ir::is_integer(instruction.type.dtype) ? range_of(function, instruction, ranges_) : std::nullopt;
    const bool fits = range && contains(all, *range);
    const auto is_natural = [&](int operand) { return ranges_[operand].low >= 0; };
    const bool stays_natural = instruction.exact && std::ranges::all_of(instruction.operands, is_natural);
    ranges_.push_back(fits ? *range : Range{stays_natural ? 0 : all.low, all.high});
    exact_.push_back(fits || instruction.exact);
  }
}

// One short of the limit, so that the extent of a loop fits if its counter does.
bool Ranges::is_narrow(int id) const {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max() - 1;
  return function_.instructions[id].type.dtype == DType::Int64 && contains({-kLimit, kLimit}, ranges_[id]);
}

}  // namespace hagane::codegen::cuda
