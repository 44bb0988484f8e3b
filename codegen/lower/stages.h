#pragma once

#include <vector>

#include "ir/kernel.h"

namespace hagane::codegen {

/// One pass over a row. Values are named by their position in the kernel's body.
struct Stage {
  std::vector<int> reductions;
  std::vector<int> needed;    // what the pass must compute at each point, even if nothing else asks for it
  std::vector<int> restored;  // what it finds in scratch
  std::vector<int> saved;     // what it leaves there
  std::vector<ir::Store> stores;
};

/// The passes that a kernel makes over each row, and then what it does once for the row.
struct Stages {
  std::vector<Stage> passes;
  Stage last;
};

/// Stores wait for the last pass, so that a kernel can write over what it reads. With `cache_rows`, a value that a
/// later pass needs again is saved if that is cheaper than computing it twice.
Stages plan_stages(const ir::Kernel& kernel, bool cache_rows);

/// What an instruction reads: its operands, and the Checks in its index.
std::vector<int> inputs_of(const ir::Instruction& instruction);

}  // namespace hagane::codegen
