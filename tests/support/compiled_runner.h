// Inline, so that only the tests that use it need to link the compiler.
#pragma once

#include <deque>

#include "codegen/cpu/jit.h"
#include "codegen/driver.h"
#include "tests/support/fuzzing.h"
#include "tests/support/guarded_buffer.h"

namespace hagane::testing {

/// Compiles the graph once. Each run gets guarded buffers, with the outputs full of rubbish.
inline Runner compiled_runner_for(const ir::Graph& graph, const codegen::Target& target) {
  passes::PassLog log = codegen::open_dump("", "test");
  std::vector<ir::TensorType> output_types;
  for (const ir::Port& output : graph.outputs) output_types.push_back(graph.type(output.value));

  return [program = codegen::compile(graph, target, log).program, output_types](const std::vector<ir::Array>& inputs,
                                                                                const ir::Sizes& symbols) {
    std::vector<ir::Array> results;
    for (const ir::TensorType& type : output_types)
      std::ranges::fill(results.emplace_back(type, symbols).bytes(), std::byte{0x5b});
    results.insert(results.end(), inputs.begin(), inputs.end());

    std::deque<GuardedBuffer> buffers;
    std::vector<void*> pointers;
    for (const ir::Array& array : results) {
      const auto guard = pointers.size() % 4 == 3 ? GuardedBuffer::Guard::Start : GuardedBuffer::Guard::End;
      pointers.push_back(buffers.emplace_back(array.bytes(), guard).bytes().data());
    }
    program->run(std::span(pointers).last(inputs.size()), std::span(pointers).first(output_types.size()), symbols);

    for (size_t i = 0; i < results.size(); ++i) {
      ir::ensure(buffers[i].canaries_alive(), "a kernel wrote outside its buffer");
      std::ranges::copy(buffers[i].bytes(), results[i].bytes().begin());
    }
    return results;
  };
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
