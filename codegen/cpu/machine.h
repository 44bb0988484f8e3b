// What the JIT and ahead-of-time objects both need to know of a machine.
#pragma once

#include <llvm/Target/TargetMachine.h>

#include "codegen/cpu/jit.h"
#include "codegen/cpu/translate.h"

namespace hagane::codegen::cpu {

std::unique_ptr<llvm::TargetMachine> create_target_machine(const Machine& machine);
TranslateOptions options_for(const llvm::TargetMachine& machine);

/// With typical caches. The machine has to list all of its features.
Target target_of(const Machine& machine);

/// Makes a new module one for that machine.
void set_machine(llvm::Module& module, const llvm::TargetMachine& machine);

}  // namespace hagane::codegen::cpu
