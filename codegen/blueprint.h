#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/plan.h"
#include "runtime/instruments.h"

namespace hagane::codegen {

/// What a program was linked from. It stays with the program, so that a tool can say what each step stands for.
struct Blueprint {
  ir::Graph graph;  // optimised
  passes::Plan plan;

  /// The first launch of the step that ends with `kernel`: itself, unless it is the last of a band.
  int first_of_step(int kernel) const;
  runtime::KernelLabel label(int kernel, std::span<const int64_t> symbols) const;
};

/// The values that a launch loads, and those that it stores, each once.
std::vector<int> loaded_values(const passes::Launch& launch);
std::vector<int> stored_values(const passes::Launch& launch);

/// Whether an instruction is a part of one of the user's ops, as loads and constants are not. One stands for a call.
bool does_work(const ir::Kernel& kernel, const ir::Instruction& instruction);
/// That op: "gelu", or "gelu_backward" in its derivative.
std::string op_name(const ir::Instruction& instruction);
/// The ops of some launches, "linear+gelu", and their lines, "model.cpp:12,14".
std::string name_of(std::span<const passes::Launch> launches);
std::string source_of(std::span<const passes::Launch> launches);

}  // namespace hagane::codegen
