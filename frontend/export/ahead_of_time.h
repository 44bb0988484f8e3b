#pragma once

#include "codegen/aot/compile.h"
#include "frontend/export/static_program.h"

namespace hagane::detail {

/// Writes `name`.o, `name`.h, `name`.weights and the C runtime into the folder, which it makes. A failure leaves the
/// old files. `name` is a C identifier.
codegen::aot::Object write_ahead_of_time(const StaticProgram& program, const std::string& folder,
                                         const std::string& name, const codegen::cpu::Destination& destination,
                                         const codegen::Tuning& tuning);

}  // namespace hagane::detail
