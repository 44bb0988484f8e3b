#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "passes/processor.h"
#include "tests/support/random_graph.h"

namespace hagane::testing {

/// The seeds [first, first + count), as HAGANE_FUZZ_SEED and HAGANE_FUZZ_GRAPHS say, or else from 0.
std::vector<uint64_t> fuzz_seeds(int64_t default_count);

/// Runs a graph on inputs at values of its symbols, and gives its outputs followed by the inputs as it left them.
using Runner = std::function<std::vector<ir::Array>(std::vector<ir::Array> inputs, const ir::Sizes& symbols)>;

/// Holds what `prepare` makes of the graph against the interpreter, on random inputs for each run. Gives nothing if
/// they agree, and else what differs, with the text of the smallest part of the graph found to fail too.
std::string find_disagreement(const RandomGraph& sample, uint64_t seed,
                              const std::function<Runner(const ir::Graph&)>& prepare,
                              passes::Processor processor = passes::Processor::Cpu);

}  // namespace hagane::testing
