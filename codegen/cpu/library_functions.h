#pragma once

#include <string_view>
#include <vector>

namespace hagane::codegen::cpu {

struct LibraryFunction {
  std::string_view name;
  void* address;
};

/// Everything a kernel may call: what lowering asks for, and what LLVM calls on a CPU that lacks an instruction.
std::vector<LibraryFunction> library_functions();

}  // namespace hagane::codegen::cpu
