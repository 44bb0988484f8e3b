#pragma once

#include <vector>

#include "codegen/driver.h"
#include "ir/array.h"

namespace hagane::testing {

/// Gives a program's outputs, followed by the inputs as it leaves them. A kernel that reads or writes one byte outside
/// a buffer or its scratch crashes.
///
/// An arena would hide that. So after an ordinary call the steps run twice more, with each buffer in a mapping of its
/// own that has a guard page at its end and then at its start. The bits have to repeat. Steps that call the host or
/// another program must not run again, so a program with one has only its inputs and outputs guarded.
std::vector<ir::Array> run_guarded(const codegen::Compiled& compiled, const std::vector<ir::Array>& inputs,
                                   const ir::Sizes& symbols);

}  // namespace hagane::testing
