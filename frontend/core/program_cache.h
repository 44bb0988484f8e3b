#pragma once

#include "codegen/driver.h"

namespace hagane::detail {

/// Compiles a graph, and counts it in `compile_count()`.
codegen::Compiled compile_program(ir::Graph graph, const passes::PassLog& log, const codegen::Tuning& tuning = {});

/// Runs a graph without symbols whose inputs are its first nodes. Programs are cached by the graph's structure: the
/// first is specialised, and when the structure comes back with other sizes or constants, those become arguments.
/// It needs an OpScope.
void run_cached(const ir::Graph& graph, std::vector<void*> inputs, std::span<void* const> outputs);

}  // namespace hagane::detail
