#pragma once

#include "codegen/linked_program.h"
#include "passes/pass_log.h"

namespace hagane::codegen {

/// So many of a program's calls are timed for its report, which shows the best.
inline constexpr int kReportedCalls = 3;

/// Records the ops of each kernel, and what flows between them, as the stage "program N". The wrapper that it gives
/// records "times N" after each of the first calls.
runtime::Instruments::Wrapper report_program(const LinkedProgram& program, const passes::PassLog& log);

}  // namespace hagane::codegen
