// Inline, so that only the tests that use it need to link the compiler.
#pragma once

#include "codegen/driver.h"
#include "codegen/verify/find_fault.h"
#include "codegen/verify/rehearsal.h"
#include "ir/rewrite.h"
#include "tests/support/arrays.h"
#include "tests/support/random_graph.h"

namespace hagane::testing {

/// What verify mode would say of the sample's runs, if it judged every kernel however close the results were.
inline std::string accusation(const RandomGraph& sample, const codegen::Compiled& compiled, uint64_t seed) {
  const codegen::LinkedProgram program = {
      compiled.blueprint, compiled.program.get(), compiled.cuda_program.get(), {.gpu = compiled.program == nullptr}};
  for (const ir::Sizes& symbols : sample.runs) {
    codegen::CallRecord call = {.inputs = random_inputs(sample.graph, symbols, seed++), .symbols = symbols};
    for (const ir::Value root : roots_of(sample.graph)) call.results.emplace_back(sample.graph.type(root), symbols);
    call.results = rehearse(program, call).results;
    if (std::string fault = find_fault(program, sample.graph, call); !fault.empty()) return fault;
  }
  return "";
}

}  // namespace hagane::testing
