#include "codegen/verify/find_fault.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "codegen/tune/sample_data.h"
#include "codegen/verify/rehearsal.h"
#include "codegen/verify/verify.h"
#include "ir/callee.h"

namespace hagane::codegen {
namespace {

using ir::Array;
using Known = std::map<ir::NodeId, const Array*>;

/// "element 5 of f32[4, 8] is 1.5, not 2.5", if the bounds rule one out and the worst is past `tolerance`.
std::optional<std::string> find_excess(const Array& actual, const ir::Bounded& expected, double tolerance) {
  if (worst_difference(actual.bytes(), expected.value.bytes(), actual.dtype()).error <= tolerance) return std::nullopt;
  for (int64_t i = 0; i < actual.count(); ++i) {
    const bool both_zero = actual[i].real() == 0 && expected.value[i].real() == 0;
    if (!both_zero && !expected.allows(i, actual[i]))
      return fmt::format("element {} of {} is {}, not {}", i, actual.type(), actual[i], expected.value[i]);
  }
  return std::nullopt;
}

/// The part of the graph between the known nodes and `wanted`, with its inputs.
std::pair<ir::Graph, std::vector<Array>> cut_out(const ir::Graph& graph, const std::vector<ir::NodeId>& wanted,
                                                 const Known& known) {
  std::map<ir::NodeId, ir::Value> renamed;
  for (std::vector<ir::NodeId> waiting = wanted; !waiting.empty();) {
    const ir::NodeId id = waiting.back();
    waiting.pop_back();
    if (!renamed.try_emplace(id).second || known.contains(id)) continue;
    for (const ir::Value operand : graph[id].operands) waiting.push_back(operand.node);
  }
  ir::Graph part;
  part.symbols = graph.symbols;
  std::vector<Array> inputs;
  for (auto& [id, value] : renamed) {
    ir::Node node = graph[id];
    if (const auto found = known.find(id); found != known.end()) {
      value = part.add_input("", node.types[0]);
      inputs.push_back(*found->second);
    } else {
      for (ir::Value& operand : node.operands) operand = renamed.at(operand.node);
      value = part.append(std::move(node));
    }
  }
  for (const ir::NodeId id : wanted) part.outputs.push_back({"", renamed.at(id)});
  return {std::move(part), std::move(inputs)};
}

/// The launches that have made `value` since the last values that could be judged.
std::set<int> suspects_for(int value, const passes::Plan& plan, const Rehearsal& rehearsal) {
  std::set<int> suspects;
  std::set<int> seen = {value};
  for (std::vector<int> waiting = {value}; !waiting.empty();) {
    const int next = waiting.back();
    waiting.pop_back();
    const int writer = rehearsal.last_writers[next];
    if (writer < 0) continue;
    suspects.insert(writer);
    std::vector<int> sources = loaded_values(plan.launches[writer]);
    sources.push_back(plan.values[next].base);
    for (const int source : sources) {
      if (source >= 0 && !rehearsal.values.contains(source) && seen.insert(source).second) waiting.push_back(source);
    }
  }
  return suspects;
}

std::string blame(const std::set<int>& suspects, const passes::Plan& plan, const std::string& excess) {
  std::string numbers;
  std::vector<passes::Launch> launches;
  for (const int suspect : suspects) {
    numbers += fmt::format("{}{}", launches.empty() ? "" : " or ", suspect);
    launches.push_back(plan.launches[suspect]);
  }
  const std::string source = source_of(launches);
  return fmt::format("kernel {} ({}{}{}) is the first that differs from the interpreter: {}", numbers,
                     name_of(launches), source.empty() ? "" : " at ", source, excess);
}

std::string find_wrong_kernel(const LinkedProgram& program, const CallRecord& call, const Rehearsal& rehearsal) {
  const auto& [graph, plan] = *program.blueprint;
  Known known;
  for (size_t i = 0; i < call.inputs.size(); ++i) known[graph.inputs()[i].value.node] = &call.inputs[i];
  std::map<int, std::vector<int>> by_kernel;
  for (const auto& [value, array] : rehearsal.values) by_kernel[rehearsal.last_writers[value]].push_back(value);

  for (const auto& [kernel, values] : by_kernel) {
    std::vector<ir::NodeId> nodes;
    for (const int value : values) nodes.push_back(plan.values[value].node);
    const auto [part, inputs] = cut_out(graph, nodes, known);
    const std::vector<ir::Bounded> expected = interpret_bounded(part, inputs, call.symbols, program.latitude);
    // Opaque ops have no bounds, nor has cuBLASLt, so there a fault has to be past the tolerance.
    const auto& callee = plan.launches[kernel].kernel.callee;
    const bool is_unbounded = program.on_gpu != nullptr || (callee && callee->is_external());
    const double tolerance = is_unbounded ? tolerance_of(part, program.latitude.tf32) : 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const Array& actual = rehearsal.values.at(values[i]);
      if (const auto excess = find_excess(actual, expected[i], tolerance))
        return blame(suspects_for(values[i], plan, rehearsal), plan, *excess);
      known.try_emplace(nodes[i], &actual);
    }
  }
  return {};
}

std::string result_name(const ir::Graph& graph, size_t result) {
  if (result < graph.outputs.size()) return graph.outputs[result].name;
  return graph.inputs()[graph.updates[result - graph.outputs.size()].input].name;
}

}  // namespace

std::string find_fault(const LinkedProgram& program, const ir::Graph& captured, const CallRecord& call) {
  const Rehearsal rehearsal = rehearse(program, call);
  if (std::string fault = find_wrong_kernel(program, call, rehearsal); !fault.empty()) return fault;

  // On the CPU the bits repeat.
  const double tolerance = tolerance_of(captured, program.latitude.tf32);
  for (size_t i = 0; i < call.results.size() && program.on_cpu != nullptr; ++i) {
    if (const auto excess = find_excess(call.results[i], ir::Bounded::exactly(rehearsal.results[i]), tolerance)) {
      return fmt::format("each kernel is right by itself, but a second call gives another {}: {}",
                         result_name(captured, i), *excess);
    }
  }
  const std::vector<ir::Bounded> expected = interpret_bounded(captured, call.inputs, call.symbols, program.latitude);
  for (size_t i = 0; i < call.results.size(); ++i) {
    if (const auto excess = find_excess(call.results[i], expected[i], tolerance))
      return fmt::format("each kernel is right by itself, but a pass has changed {}: {}", result_name(captured, i),
                         *excess);
  }
  return {};
}

}  // namespace hagane::codegen
