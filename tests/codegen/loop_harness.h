// Compiles and runs hand-built Loop IR.
#pragma once

#include <array>

#include "codegen/cpu/jit.h"
#include "codegen/lower/pointwise.h"

namespace hagane::codegen::testing {

/// The oldest CPU of this architecture. On x86-64 it has no FMA, no masked accesses, no rounding and no halves.
inline cpu::Machine baseline_machine() {
  const std::string& triple = cpu::host_machine().triple;
  return {triple, triple.starts_with("x86_64") ? "x86-64" : "generic"};
}

inline cpu::LoadedKernel load(const ir::loop::Function& function, bool baseline = false) {
  return cpu::load_object(baseline ? cpu::compile_to_object(function, baseline_machine())
                                   : cpu::compile_to_object(function));
}

inline runtime::Status run(const cpu::LoadedKernel& kernel, const std::vector<void*>& buffers,
                           const std::vector<int64_t>& symbols = {}, int64_t task = 0) {
  alignas(64) std::array<std::byte, 4096> scratch{};
  runtime::Status status;
  kernel.function(buffers.data(), symbols.data(), task, scratch.data(), &status);
  return status;
}

/// Applies `op` to s0 vectors of each buffer but the last, which gets the results.
inline ir::loop::Function pointwise_function(ir::Op op, const std::vector<DType>& buffers, int lanes) {
  ir::loop::Builder emit(buffers);
  const auto result = static_cast<int>(buffers.size()) - 1;
  emit.loop(ir::Expr::symbol(0), [&](const ir::Expr& i) {
    std::vector<ir::loop::Value> operands;
    for (int buffer = 0; buffer < result; ++buffer)
      operands.push_back(emit.load(emit.buffer(buffer), i * lanes, lanes));
    emit.store(emit.buffer(result), i * lanes, lower_pointwise(emit, op, buffers.back(), operands));
  });
  return std::move(emit).finish(1);
}

}  // namespace hagane::codegen::testing
