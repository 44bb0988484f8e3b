#pragma once

#include <memory>
#include <optional>

#include "codegen/linked_program.h"
#include "codegen/tune/tuning.h"
#include "passes/pass_log.h"

namespace hagane::codegen {

/// Labels for the profiler, times for the log's report if it makes one, and verify mode if given the captured graph.
std::shared_ptr<const runtime::Instruments> instruments_for(const LinkedProgram& program,
                                                            std::optional<ir::Graph> captured,
                                                            const passes::PassLog& log, const Tuning& tuning);

}  // namespace hagane::codegen
