#pragma once

#include <memory>
#include <string>

#include "codegen/lower/target.h"
#include "ir/loop.h"
#include "runtime/program.h"

/// The CPU back end. No LLVM type appears here, and any thread may call any of it.
namespace hagane::codegen::cpu {

/// This machine, with `threads` left at 1.
Target host_target();

/// What `compile_to_object` went through, with the user's source lines.
struct Listing {
  std::string llvm_ir;
  std::string assembly;
};

/// A relocatable object for this machine that defines one runtime::KernelFunction and holds no addresses.
std::string compile_to_object(const ir::loop::Function& function, Listing* listing = nullptr);

/// A CPU, by LLVM's names for it.
struct Machine {
  std::string triple;
  std::string cpu;
  std::string features = {};  // "+avx2,-avx512f"
};

const Machine& host_machine();

/// The same for any machine whose LLVM target is linked in and initialised.
std::string compile_to_object(const ir::loop::Function& function, const Machine& machine, Listing* listing = nullptr);

/// Machine code in this process, which is unmapped when the last copy goes.
struct LoadedKernel {
  runtime::KernelFunction function = nullptr;
  std::shared_ptr<const void> owner;
};

LoadedKernel load_object(const std::string& object);

}  // namespace hagane::codegen::cpu
