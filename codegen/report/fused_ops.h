#pragma once

#include <set>
#include <string>
#include <vector>

#include "passes/plan.h"

namespace hagane::codegen {

/// The instructions of a kernel that came from one op of the user's.
struct FusedOp {
  std::string name;
  ir::Origin origin = {};
  std::set<int> operands = {};  // other ops of the kernel
  std::set<int> loads = {};     // values of the plan
  std::set<int> stores = {};
};

/// No op depends on itself, so a line that is gone through twice has two.
std::vector<FusedOp> fused_ops(const passes::Plan& plan, const passes::Launch& launch);

}  // namespace hagane::codegen
