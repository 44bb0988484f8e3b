#pragma once

#include "ir/loop.h"

namespace llvm {
class Module;
}  // namespace llvm

namespace hagane::codegen::cpu {

/// The one symbol that a kernel's object defines.
inline constexpr const char* kKernelSymbol = "hagane_kernel";

struct TranslateOptions {
  /// The smallest element, in bytes, that the machine loads and stores under a mask; 0 if there is none.
  int smallest_masked_element = 0;
  /// Whether instructions carry the user's source lines.
  bool source_lines = false;
};

/// Defines `function` in `module`, in SSA form and ready for code generation.
void translate(const ir::loop::Function& function, const TranslateOptions& options, llvm::Module& module);

}  // namespace hagane::codegen::cpu
