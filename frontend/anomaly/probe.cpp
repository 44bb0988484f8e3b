#include "frontend/anomaly/probe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "ir/callee.h"
#include "ir/requirements.h"
#include "ir/rewrite.h"
#include "ir/term.h"
#include "runtime/offload.h"

namespace hagane::detail {
namespace {

using ir::Op;

/// An offloaded value was looked at where it was made.
bool is_given(const ir::Node& node) {
  if (node.op == Op::Call) return node.attributes[ir::attr::kCallee].callee->name == runtime::kLoadOffloaded;
  return node.op == Op::Input || node.op == Op::Constant;
}

std::string describe(const ir::Node& node, bool is_nan, bool is_new) {
  const ir::Origin origin = named(node.origin, node.op);
  const std::string_view what = is_nan ? "a NaN" : "an infinity";
  const std::string deed = is_new ? fmt::format("made {}", what) : fmt::format("gave {}, having read one", what);
  const std::string place = origin.file.empty() ? "" : fmt::format(" ({})", ir::place(origin));
  return fmt::format("detect_anomaly: {}{} {}{}", origin.backward ? "the derivative of " : "", origin.op, deed, place);
}

}  // namespace

Probe::Probe(const ir::Graph& graph, std::span<const ir::Value> results) : graph_(graph) {
  const std::vector<bool> needed = needed_for(graph, results);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id] || info(graph[id].op).kind == ir::OpKind::View) continue;
    for (const ir::Value operand : graph[id].operands) {
      if (!is_within_op(operand, graph[id])) watch(operand);
    }
  }
  for (const ir::Value result : results) watch(result);
}

ir::Graph Probe::graph() const {
  ir::Graph probe = graph_;
  probe.updates.clear();
  probe.outputs.assign(size(), {});
  for (const auto& [value, place] : places_) {
    const ir::Term x(probe, value, {.op = "detect_anomaly"});
    const ir::Term level = cast(unequal(x, x), DType::Int32) * static_cast<double>(kNan) +
                           cast(equal(abs(x), std::numeric_limits<double>::infinity()), DType::Int32);
    probe.outputs[place] = {fmt::format("level{}", place),
                            (x.rank() > 0 ? amax(level, ir::axis_range(0, x.rank())) : level).value()};
  }
  return probe;
}

ir::NodeId Probe::maker(ir::Value value) const {
  while (info(graph_.producer(value).op).kind == ir::OpKind::View) value = graph_.producer(value).operands[0];
  return value.node;
}

ir::Value Probe::same_elements(ir::Value value) const {
  while (true) {
    const ir::Node& node = graph_.producer(value);
    if (info(node.op).kind != ir::OpKind::View || node.op == Op::Slice || node.op == Op::Strided) return value;
    value = node.operands[0];
  }
}

bool Probe::is_within_op(ir::Value operand, const ir::Node& user) const {
  const ir::Node& node = graph_[maker(operand)];
  const ir::Origin& a = node.origin;
  const ir::Origin& b = user.origin;
  return !is_given(node) && a.line == b.line && a.backward == b.backward && a.op == b.op && a.file == b.file;
}

void Probe::watch(ir::Value value) {
  if (is_floating_point(graph_.type(value).dtype) && graph_[maker(value)].op != Op::Constant)
    places_.try_emplace(same_elements(value), size());
}

int32_t Probe::level_of(ir::Value value, std::span<const int32_t> levels) const {
  if (!is_floating_point(graph_.type(value).dtype)) return kFinite;
  if (const ir::Node& node = graph_[maker(value)]; node.op == Op::Constant) {
    const double constant = node.attributes[ir::attr::kValue].real();
    return std::isnan(constant) ? kNan : std::isinf(constant) ? kInfinite : kFinite;
  }
  return std::max<int32_t>(levels[places_.at(same_elements(value))], kFinite);  // that of no elements is the lowest
}

int32_t Probe::level_read_by(ir::NodeId id, std::span<const int32_t> levels) const {
  int32_t worst = kFinite;
  std::set<ir::NodeId> seen;
  for (std::vector<ir::NodeId> waiting = {id}; !waiting.empty();) {
    const ir::Node& node = graph_[waiting.back()];
    waiting.pop_back();
    for (const ir::Value operand : node.operands) {
      if (!is_within_op(operand, node)) {
        worst = std::max(worst, level_of(operand, levels));
      } else if (is_floating_point(graph_.type(operand).dtype) && seen.insert(maker(operand)).second) {
        waiting.push_back(maker(operand));
      }
    }
  }
  return worst;
}

std::vector<Anomaly> Probe::anomalies(std::span<const int32_t> levels) const {
  std::map<ir::NodeId, int32_t> worst;
  for (const auto& [value, place] : places_) {
    if (levels[place] <= kFinite || is_given(graph_[maker(value)])) continue;
    int32_t& level = worst[maker(value)];
    level = std::max(level, levels[place]);
  }
  std::vector<Anomaly> found;
  for (const auto& [id, level] : worst) {
    const bool is_new = level > level_read_by(id, levels);
    if (is_new || (graph_[id].origin.backward && level == kNan))
      found.push_back({id, describe(graph_[id], level == kNan, is_new)});
  }
  return found;
}

}  // namespace hagane::detail
