#include "tests/support/fuzzing.h"

#include <cstdlib>
#include <numeric>

#include "ir/rewrite.h"
#include "ir/text.h"
#include "tests/support/arrays.h"
#include "tests/support/expectation.h"

namespace hagane::testing {
namespace {

using ir::Graph;
using ir::NodeId;
using Prepare = std::function<Runner(const Graph&)>;

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

/// An Error of the interpreter's is thrown on; one from the implementation under test is a disagreement.
std::string disagreement(const Graph& graph, std::span<const ir::Sizes> runs, uint64_t seed, const Prepare& prepare,
                         passes::Processor processor) {
  Runner run;
  for (const ir::Sizes& symbols : runs) {
    const std::vector<ir::Array> inputs = random_inputs(graph, symbols, seed++);
    const Expectation expectation(graph, inputs, symbols, processor);
    std::string problem;
    try {
      if (!run) run = prepare(graph);
      problem = expectation.mismatch(run(inputs, symbols));
    } catch (const Error& error) {
      problem = error.what();
    }
    if (!problem.empty()) return fmt::format("with the symbols at {}: {}", ir::to_string(symbols), problem);
  }
  return "";
}

/// The graph without dead nodes and unused inputs, and with a new input in place of the node `severed`.
Graph trimmed(const Graph& graph, NodeId severed = -1) {
  std::vector<ir::Value> roots = roots_of(graph);
  for (const ir::Update& update : graph.updates) roots.push_back(graph.inputs()[update.input].value);
  const std::vector<bool> needed = needed_for(graph, roots);
  Graph part;
  part.symbols = graph.symbols;
  std::vector<NodeId> renamed(graph.size());
  std::vector<int> input_numbers(graph.size());
  const auto rename = [&](ir::Value value) { return ir::Value{renamed[value.node], value.result}; };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    ir::Node node = graph[id];
    std::ranges::transform(node.operands, node.operands.begin(), rename);
    input_numbers[id] = static_cast<int>(part.inputs().size());
    const bool input = node.op == ir::Op::Input || id == severed;
    renamed[id] =
        (input ? part.add_input(fmt::format("x{}", input_numbers[id]), node.types[0]) : part.append(node)).node;
  }
  for (const auto& [name, value] : graph.outputs) part.outputs.push_back({name, rename(value)});
  for (const auto& [input, value] : graph.updates) {
    part.updates.push_back({input_numbers[graph.inputs()[input].value.node], rename(value)});
  }
  return severed < 0 ? part : trimmed(part);
}

/// Graphs that are a step simpler, the boldest first.
std::vector<Graph> simpler_graphs(const Graph& graph) {
  std::vector<Graph> candidates;
  const auto propose = [&](const auto& change) {
    Graph changed = graph;
    change(changed);
    changed = trimmed(changed);
    const auto weight = [](const Graph& any) { return any.size() + roots_of(any).size(); };
    if (weight(changed) < weight(graph)) candidates.push_back(std::move(changed));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    propose([&](Graph& changed) {
      changed.outputs = {{"y", {id}}};
      changed.updates.clear();
    });
  }
  for (int i = 0; i < std::ssize(graph.outputs); ++i)
    propose([&](Graph& changed) { changed.outputs.erase(changed.outputs.begin() + i); });
  for (int i = 0; i < std::ssize(graph.updates); ++i)
    propose([&](Graph& changed) { changed.updates.erase(changed.updates.begin() + i); });
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!graph[id].operands.empty() && graph[id].types.size() == 1) candidates.push_back(trimmed(graph, id));
  }
  return candidates;
}

}  // namespace

std::vector<uint64_t> fuzz_seeds(int64_t default_count) {
  std::vector<uint64_t> seeds(setting("HAGANE_FUZZ_GRAPHS", default_count));
  std::iota(seeds.begin(), seeds.end(), setting("HAGANE_FUZZ_SEED", 0));
  return seeds;
}

std::string find_disagreement(const RandomGraph& sample, uint64_t seed, const Prepare& prepare,
                              passes::Processor processor) {
  Graph smallest = sample.graph;
  std::string problem = disagreement(smallest, sample.runs, seed, prepare, processor);
  if (problem.empty()) return "";

  int tries_left = 400;
  const auto fails_too = [&](const Graph& candidate) {
    if (--tries_left < 0) return false;
    try {
      const std::string found = disagreement(candidate, sample.runs, seed, prepare, processor);
      if (!found.empty()) problem = found;
      return !found.empty();
    } catch (const Error&) {
      return false;  // it lost what kept an index in range
    }
  };
  while (true) {
    std::vector<Graph> candidates = simpler_graphs(smallest);
    const auto found = std::ranges::find_if(candidates, fails_too);
    if (found == candidates.end()) return fmt::format("seed {}, {}\n{}", seed, problem, to_string(smallest, false));
    smallest = std::move(*found);
  }
}

}  // namespace hagane::testing
