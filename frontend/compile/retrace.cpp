#include "frontend/compile/retrace.h"

#include <set>

#include "ir/rewrite.h"

namespace hagane::detail {
namespace {

using ir::Op;

/// At other sizes a trace may choose other views, and its callees have other hints.
std::vector<const ir::Node*> nodes_to_compare(const ir::Graph& graph, bool same_sizes) {
  std::vector<const ir::Node*> nodes;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const Op op = graph[id].op;
    if (op != Op::Input && (same_sizes || info(op).kind != ir::OpKind::View)) nodes.push_back(&graph[id]);
  }
  return nodes;
}

void compare(const ir::Node& old, const ir::Node& fresh, bool same_sizes) {
  const std::string_view name = fresh.origin.op;
  if (old.op != fresh.op) {
    report_change(fresh.origin, old.origin.op != name ? fmt::format("{} stands where {} did", name, old.origin.op)
                                                      : fmt::format("{} does something else", name));
  }
  if (old.op == Op::Constant && old.attributes[ir::attr::kValue] != fresh.attributes[ir::attr::kValue]) {
    report_change(fresh.origin, fmt::format("{} has {} where it had {}", name, fresh.attributes[ir::attr::kValue],
                                            old.attributes[ir::attr::kValue]));
  }
  if (old.op == Op::Call && !same_sizes) return;
  const auto size = [&](const ir::Expr& it) { return same_sizes ? it : ir::Expr(0); };
  if (old.attributes.with_sizes(size) != fresh.attributes.with_sizes(size))
    report_change(fresh.origin, fmt::format("{} has other arguments", name));
  if (same_sizes && old.operands != fresh.operands)
    report_change(fresh.origin, fmt::format("{} has other operands", name));
}

void compare(const ir::Graph& old, const ir::Graph& fresh, bool same_sizes, const ir::Origin& origin) {
  const std::vector<const ir::Node*> before = nodes_to_compare(old, same_sizes);
  const std::vector<const ir::Node*> after = nodes_to_compare(fresh, same_sizes);
  for (size_t i = 0; i < std::min(before.size(), after.size()); ++i) compare(*before[i], *after[i], same_sizes);
  if (before.size() != after.size()) {
    const ir::Origin& extra = (before.size() > after.size() ? before[after.size()] : after[before.size()])->origin;
    report_change(extra,
                  fmt::format("{} is {}", extra.op, before.size() > after.size() ? "no longer called" : "called anew"));
  }
  if (same_sizes && roots_of(old) != roots_of(fresh)) report_change(origin, "it has other results");
}

bool same_elements(const Value& a, const Value& b) {
  const auto bytes_of = [](const Value& value) {
    std::vector<std::byte> bytes(concrete_bytes(value.type()));
    copy_bytes({}, bytes.data(), value.memory()->device(), value.memory()->data(), std::ssize(bytes));
    return bytes;
  };
  return a.type() == b.type() && bytes_of(a) == bytes_of(b);
}

/// Empty unless the result is a number that the trace has fixed.
struct FixedNumber {
  std::string operator()(int64_t value) const { return fmt::format("{}", value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(const ir::Expr& size) const { return size.is_constant() ? (*this)(size.constant()) : ""; }
  std::string operator()(const Recipes::TensorResult& /*tensor*/) const { return ""; }
  std::string operator()(const Recipes::ScalarResult& scalar) const {
    const auto* const literal = std::get_if<ir::Literal>(&scalar.source);
    return literal != nullptr ? to_string(*literal) : "";
  }
};

}  // namespace

bool has_new_aliases(const Entry& entry, const Binding& binding) {
  std::set<const void*> seen;
  for (const Slot& slot : entry.guards.slots) {
    if (!seen.insert(binding.inputs[slot.first_input]->storage.get()).second) return true;
  }
  for (size_t i = 0; i < entry.guards.inputs.size(); ++i) {
    if (entry.guards.inputs[i].same_as < 0 && !seen.insert(binding.inputs[i]).second) return true;
  }
  return false;
}

void report_change(ir::Origin origin, std::string_view change) {
  origin.op = "verify";
  ir::fail(origin,
           "the function has changed since it was traced: {}. Captured C++ values are read only while tracing, so pass "
           "what changes as an argument",
           change);
}

void require_same_trace(const Entry& old, const Entry& fresh, const ir::Origin& origin) {
  const auto is_as_traced = [&](int symbol) { return old.hints[symbol] == fresh.hints[symbol]; };
  const bool same_sizes =
      old.program_symbols == fresh.program_symbols && std::ranges::all_of(old.program_symbols, is_as_traced);
  compare(*old.captured, *fresh.captured, same_sizes, origin);
  if (!std::ranges::equal(old.guards.inputs, fresh.guards.inputs, {}, &InputGuard::captured, &InputGuard::captured))
    report_change(origin, "it uses other captured tensors");
  if (!std::ranges::equal(old.constants, fresh.constants, same_elements))
    report_change(origin, "a tensor that it makes from C++ values has other elements");
  if (old.recipes.results.size() != fresh.recipes.results.size()) report_change(origin, "it has other results");
  for (size_t i = 0; i < old.recipes.results.size(); ++i) {
    const std::string before = std::visit(FixedNumber(), old.recipes.results[i]);
    const std::string after = std::visit(FixedNumber(), fresh.recipes.results[i]);
    if (before != after) report_change(origin, fmt::format("it returns {} where it returned {}", after, before));
  }
}

}  // namespace hagane::detail
