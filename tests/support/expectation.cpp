#include "tests/support/expectation.h"

#include <cmath>
#include <optional>

#include "ir/composites.h"

namespace hagane::testing {
namespace {

bool allows(const ir::Literal& expected, double radius, const ir::Literal& actual) {
  if (radius == kUnknown || actual == expected) return true;
  if (std::isnan(expected.real())) return std::isnan(actual.real());
  return radius > 0 && std::abs(actual.real() - expected.real()) <= radius;
}

std::string describe_mismatch(const Bounded& expected, const ir::Array& actual) {
  if (actual.type() != expected.value.type()) return fmt::format("is {}, not {}", actual.type(), expected.value.type());
  std::string first;
  int64_t wrong = 0;
  for (int64_t i = 0; i < actual.count(); ++i) {
    const bool stray_bits = actual.dtype() == DType::Bool && actual.bytes()[i] > std::byte{1};
    if (!stray_bits && allows(expected.value[i], expected.radius[i], actual[i])) continue;
    if (wrong++ > 0) continue;
    first = fmt::format("element {} is {}, not {} within {}", i, stray_bits ? "neither 0 nor 1" : to_string(actual[i]),
                        expected.value[i], expected.radius[i]);
  }
  return wrong == 0 ? "" : fmt::format("({}) has {} wrong elements: {}", actual.type(), wrong, first);
}

/// The 16-bit dtype of the graph's attention, the coarser if it has both.
std::optional<DType> half_of_attention(const ir::Graph& graph) {
  std::optional<DType> found;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != ir::Op::Attention && graph[id].op != ir::Op::AttentionBackward) continue;
    const DType dtype = graph[id].types[0].dtype;
    if (ir::is_half(dtype) && found != DType::BFloat16) found = dtype;
  }
  return found;
}

/// Tensor cores take attention's weights and their gradients in 16 bits.
Bounded maybe_rounded(Bounded x, DType dtype) {
  const double epsilon = dtype == DType::Float16 ? 0x1p-10 : 0x1p-7;
  for (int64_t i = 0; i < x.value.count(); ++i) {
    if (x.radius[i] > 0) x.radius[i] += epsilon * (std::abs(x.value[i].real()) + x.radius[i]) + 0x1p-24;
  }
  return x;
}

}  // namespace

Expectation::Expectation(const ir::Graph& graph, std::span<const ir::Array> inputs, std::span<const int64_t> symbols,
                         passes::Processor processor) {
  const ir::Graph primitives = expand_composites(graph);
  std::vector<Bounded> values;
  values.reserve(primitives.size());
  const auto half = processor == passes::Processor::Gpu ? half_of_attention(graph) : std::nullopt;
  auto input = inputs.begin();
  for (ir::NodeId id = 0; id < primitives.size(); ++id) {
    const ir::Node& node = primitives[id];
    std::vector<const Bounded*> operands;
    for (const ir::Value operand : node.operands) operands.push_back(&values[operand.node]);
    Bounded weights;
    if (half && node.op == ir::Op::Matmul && node.origin.op.starts_with("attention")) {
      weights = maybe_rounded(*operands[0], *half);
      operands[0] = &weights;
    }
    values.push_back(node.op == ir::Op::Input ? Bounded::exactly(*input++)
                                              : interpret_bounded(node, operands, symbols, processor));
  }

  for (const auto& [name, value] : primitives.outputs) {
    names_.push_back("output " + name);
    results_.push_back(values[value.node]);
  }
  for (const auto& [name, value] : primitives.inputs()) {
    names_.push_back("input " + name);
    results_.push_back(values[value.node]);
  }
  for (const auto& [index, value] : primitives.updates)
    results_[primitives.outputs.size() + index] = values[value.node];
}

std::string Expectation::mismatch(std::span<const ir::Array> results) const {
  if (results.size() != results_.size()) return fmt::format("{} results, not {}", results.size(), results_.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string problem = describe_mismatch(results_[i], results[i]);
    if (!problem.empty()) return names_[i] + " " + problem;
  }
  return "";
}

}  // namespace hagane::testing
