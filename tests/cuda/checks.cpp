#include "tests/cuda/checks.h"

#include <cmath>
#include <numeric>

#include "tests/catch.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/arrays.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

/// Each step towards a smaller failing graph compiles kernels, which is slow.
constexpr int kMostCompiles = 16;

void report(const std::string& problem, const ir::Graph& graph, const std::string& choices) {
  if (problem.empty()) {
    SUCCEED();
    return;
  }
  FAIL_CHECK(problem << "\n" << choices << "in the graph\n" << to_string(graph, false));
  REQUIRE(context_is_usable());
}

double tolerance(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1p-9;
    case DType::BFloat16: return 0x1p-6;
    case DType::Float32: return 3e-5;
    case DType::Float64: return 1e-12;
    default: return 0;
  }
}

double typical_size(std::span<const double> elements) {
  const auto add_square = [](double sum, double x) { return std::isfinite(x) ? sum + x * x : sum; };
  return std::sqrt(std::accumulate(elements.begin(), elements.end(), 0.0, add_square) / std::ssize(elements));
}

std::string distant_elements(const ir::Array& result, const ir::Array& reference, const Closeness& closeness) {
  if (result == reference) return "";
  const std::vector<double> actual = elements_of(result);
  const std::vector<double> expected = elements_of(reference);
  const int64_t row = reference.sizes().empty() ? 1 : reference.sizes().back();
  const double least = std::max(typical_size(expected), closeness.least_size);
  std::string some;
  int64_t wrong = 0;
  for (int64_t start = 0; start < reference.count(); start += row) {
    const double typical = std::max(least, typical_size(std::span(expected).subspan(start, row)));
    for (int64_t i = start; i < start + row; ++i) {
      const double allowed = closeness.slack * tolerance(result.dtype()) * (std::abs(expected[i]) + typical);
      const bool same = actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
      if (same || (std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) <= allowed)) continue;
      if (++wrong > 4) continue;
      some += fmt::format("\n  element {} is {}, not {} within {:.3}", i, result[i], reference[i], allowed);
    }
  }
  return wrong == 0 ? "" : fmt::format("({}) has {} wrong elements:{}\n", result.type(), wrong, some);
}

}  // namespace

void check_exactly(const RandomGraph& sample, uint64_t seed, const Scheduling& scheduling) {
  std::string choices;
  int compiles = 0;
  const auto prepare = [&](const ir::Graph& graph) -> Runner {
    // A part of the graph may well lack the forced choices.
    ++compiles;
    if (compiles > 1 && (compiles > kMostCompiles || !scheduling.choices.empty() || !context_is_usable()))
      return [graph](const auto& inputs, const ir::Sizes& symbols) { return run_interpreted(graph, inputs, symbols); };
    CudaCompiled compiled = compile_for_cuda(graph, scheduling);
    if (compiles == 1) choices = compiled.choices;
    return cuda_runner(graph, std::move(compiled.program));
  };
  std::string problem;
  {
    INFO("seed " << seed << ":\n" << to_string(sample.graph, false));  // shown only after a crash
    problem = find_disagreement(sample, seed, prepare, passes::Processor::Gpu);
  }
  report(problem, sample.graph, choices);
}

void check_exactly(std::string_view text, const Runs& runs, const Scheduling& scheduling) {
  check_exactly({hir(text), runs}, text.size(), scheduling);
}

std::vector<uint64_t> gpu_fuzz_seeds(int64_t count) { return fuzz_seeds(on_real_gpu() ? 4 * count : count); }

Scheduling random_scheduling(Dice& dice) {
  Scheduling scheduling;
  if (!dice.one_in(4)) scheduling.seed = dice.bits();
  if (dice.one_in(2)) scheduling.multiprocessors = dice.between(1, 4);
  return scheduling;
}

void check_closely(const ir::Graph& graph, const Runs& runs, const Scheduling& scheduling, const Closeness& closeness) {
  const Runner on_cpu = closeness.against_cpu ? compiled_runner(graph) : Runner();
  CudaCompiled compiled;
  std::string problem;
  uint64_t seed = 0;
  for (const ir::Sizes& symbols : runs) {
    std::vector<ir::Array> inputs;
    for (const ir::Port& input : graph.inputs()) {
      const auto& [dtype, shape] = graph.type(input.value);
      const bool is_real = is_floating_point(dtype);
      inputs.push_back(uniform_array(dtype, evaluate(shape, symbols), ++seed, is_real ? -1 : 0, is_real ? 1 : 100));
    }
    const auto expected = on_cpu ? on_cpu(inputs, symbols) : run_interpreted(graph, inputs, symbols);
    try {
      if (!compiled.program) compiled = compile_for_cuda(graph, scheduling);
      const std::vector<ir::Array> results = cuda_runner(graph, compiled.program)(inputs, symbols);
      for (size_t i = 0; i < results.size(); ++i) {
        const std::string found = distant_elements(results[i], expected[i], closeness);
        if (!found.empty()) problem += fmt::format("result {} {}", i, found);
      }
    } catch (const Error& error) {
      problem = error.what();
    }
    if (problem.empty()) continue;
    problem.insert(0, fmt::format("with the symbols at {}: ", ir::to_string(symbols)));
    break;
  }
  report(problem, graph, compiled.choices);
}

}  // namespace hagane::testing
