// Inline, so that only the tests that use it need to link the compiler.
#pragma once

#include <functional>

#include "codegen/cpu/jit.h"
#include "codegen/driver.h"
#include "tests/support/fuzzing.h"
#include "tests/support/guarded_run.h"

namespace hagane::testing {

/// Compiles the graph once, for `run_guarded`.
inline Runner compiled_runner_for(const ir::Graph& graph, const codegen::Target& target) {
  return std::bind_front(run_guarded, codegen::compile(graph, target, codegen::open_dump("", "test")));
}

inline Runner compiled_runner(const ir::Graph& graph) {
  return compiled_runner_for(graph, codegen::cpu::host_target());
}

/// This machine, AVX-512, NEON, and caches so small that modest sizes take several blocks.
inline std::vector<codegen::Target> varied_targets() {
  return {
      codegen::cpu::host_target(),
      {.vector_bytes = 64, .vector_registers = 32, .threads = 8, .multiplies_bytes = true, .multiplies_int16 = true},
      {.vector_bytes = 16, .vector_registers = 32, .threads = 3},
      {.l1_bytes = 1 << 10, .l2_bytes = 4 << 10, .threads = 2, .multiplies_int16 = true, .multiplies_bfloat16 = true}};
}

}  // namespace hagane::testing
