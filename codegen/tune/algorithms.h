#pragma once

#include <functional>
#include <memory>

#include "codegen/lower/target.h"
#include "codegen/tune/tuning.h"
#include "ir/graph.h"
#include "runtime/program.h"

namespace hagane::codegen {

/// Makes a program for this CPU by the heuristics alone. Only a search needs it.
using CompileUntuned = std::function<std::shared_ptr<const runtime::Program>(ir::Graph)>;

/// The choices that change what the kernels are, and so come before their schedules: each convolution gets Winograd's
/// algorithm if the tuning file says so. A search first times the ways of doing it, apart from the rest of the graph,
/// for up to half the budget.
ir::Graph choose_algorithms(const ir::Graph& graph, const Target& target, const CompileUntuned& compile,
                            const Tuning& tuning);

}  // namespace hagane::codegen
