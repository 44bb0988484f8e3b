// Object files for a linker other than ours, and perhaps for another machine.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/cpu/jit.h"

namespace hagane::codegen::cpu {

/// An extension of an instruction set, with where a running program can see it: AotFeature in runtime/aot/layout.h.
struct Feature {
  std::string_view name;
  int leaf;
  int subleaf;
  int word;
  int bit;
  int saved_state = 0;
};

/// Where an object is to run. It uses the architecture's oldest instructions and `features`, and no others.
struct Destination {
  Machine machine;
  std::string tuned_for;
  std::vector<Feature> features;
  Target target;  // with `threads` left at 1
};

/// An empty `triple` is this machine's. An empty `cpu` is this machine's too, or else the architecture's usual one.
Destination find_destination(const std::string& triple, const std::string& cpu);

/// An object that defines `symbol` alone, as the addresses of `description` and of a table of the kernels.
std::string package(std::span<const ir::loop::Function> kernels, std::string_view description,
                    const std::string& symbol, const Destination& destination);

}  // namespace hagane::codegen::cpu
