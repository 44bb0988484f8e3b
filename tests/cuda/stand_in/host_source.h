#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stand_in {

struct KernelDeclaration {
  std::string name;
  int max_threads;
  int parameters;   // of 8 bytes each, but for
  int first_words;  // the first, which may be a table
};

std::vector<KernelDeclaration> kernels_of(std::string_view cuda);

/// The same source as C++ for the host, line for line. CUDA's built-in functions and each `asm` statement become calls
/// of instructions.cpp, and each kernel gets a function `enter_NAME(const uint64_t* parameters)`.
std::string host_source(std::string_view cuda, int architecture);

}  // namespace stand_in
