#pragma once

#include <string>

#include "codegen/digest.h"
#include "ir/loop.h"

namespace hagane::codegen {

/// The linker's hash of the library or program that the compiler, LLVM included, is part of. Empty if it left none.
const std::string& build_id();

/// Stands for the object file that this build makes of `function` on this CPU. Source lines are not part of it.
Digest object_key(const ir::loop::Function& function);

}  // namespace hagane::codegen
