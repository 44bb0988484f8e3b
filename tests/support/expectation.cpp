#include "tests/support/expectation.h"

namespace hagane::testing {
namespace {

std::string describe_mismatch(const Bounded& expected, const ir::Array& actual) {
  if (actual.type() != expected.value.type()) return fmt::format("is {}, not {}", actual.type(), expected.value.type());
  std::string first;
  int64_t wrong = 0;
  for (int64_t i = 0; i < actual.count(); ++i) {
    const bool stray_bits = actual.dtype() == DType::Bool && actual.bytes()[i] > std::byte{1};
    if (!stray_bits && expected.allows(i, actual[i])) continue;
    if (wrong++ > 0) continue;
    first = fmt::format("element {} is {}, not {} within {}", i, stray_bits ? "neither 0 nor 1" : to_string(actual[i]),
                        expected.value[i], expected.radius[i]);
  }
  return wrong == 0 ? "" : fmt::format("({}) has {} wrong elements: {}", actual.type(), wrong, first);
}

}  // namespace

Expectation::Expectation(const ir::Graph& graph, std::span<const ir::Array> inputs, std::span<const int64_t> symbols,
                         passes::Processor processor) {
  std::vector<Bounded> roots = interpret_bounded(graph, inputs, symbols, {processor == passes::Processor::Gpu});
  auto root = roots.begin();
  for (const ir::Port& output : graph.outputs) {
    names_.push_back("output " + output.name);
    results_.push_back(std::move(*root++));
  }
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    names_.push_back("input " + graph.inputs()[i].name);
    results_.push_back(Bounded::exactly(inputs[i]));
  }
  for (const ir::Update& update : graph.updates) results_[graph.outputs.size() + update.input] = std::move(*root++);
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
