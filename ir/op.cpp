#include "ir/op.h"

#include <array>

namespace hagane::ir {
namespace {

constexpr std::array kInfos = {
#define HAGANE_INFO(op, name, kind, operands, rule, attributes) OpInfo{name, OpKind::kind, operands, attributes},
    HAGANE_OPS(HAGANE_INFO)
#undef HAGANE_INFO
};

constexpr std::array kOps = {
#define HAGANE_ENUMERATOR(op, ...) Op::op,
    HAGANE_OPS(HAGANE_ENUMERATOR)
#undef HAGANE_ENUMERATOR
};

}  // namespace

const OpInfo& info(Op op) { return kInfos[static_cast<size_t>(op)]; }

std::span<const Op> all_ops() { return kOps; }

std::optional<Op> scatter_combiner(Op op, const Attributes& attributes) {
  if (op == Op::Scatter) return attributes[attr::kAccumulate] ? std::optional(Op::Add) : std::nullopt;
  return op == Op::ScatterMul ? Op::Mul : op == Op::ScatterMax ? Op::Maximum : Op::Minimum;
}

std::optional<Op> parse_op(std::string_view name) {
  const auto* found = std::ranges::find(kInfos, name, &OpInfo::name);
  return found == kInfos.end() ? std::nullopt : std::optional(kOps[found - kInfos.begin()]);
}

}  // namespace hagane::ir
