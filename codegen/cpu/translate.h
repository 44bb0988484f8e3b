#pragma once

#include "ir/loop.h"

namespace llvm {
class Module;
}  // namespace llvm

namespace hagane::codegen::cpu {

/// The one symbol that a kernel's object defines.
inline constexpr const char* kKernelSymbol = "hagane_kernel";

/// For each kind of x86's instructions that sum products of narrow elements: its most lanes, or 0 if there is none.
struct ProductLanes {
  int vnni = 0;
  int pmaddwd = 0;
  int bfloat16 = 0;
};

struct TranslateOptions {
  /// The smallest element, in bytes, that the machine loads and stores under a mask; 0 if there is none.
  int smallest_masked_element = 0;
  /// Whether instructions carry the user's source lines.
  bool source_lines = false;
  ProductLanes product_lanes = {};
};

/// Defines `function` in `module`, in SSA form and ready for code generation.
void translate(const ir::loop::Function& function, const TranslateOptions& options, llvm::Module& module);

}  // namespace hagane::codegen::cpu
