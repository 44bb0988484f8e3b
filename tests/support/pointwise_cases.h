#pragma once

#include <vector>

#include "ir/literal.h"
#include "ir/op.h"

namespace hagane::testing {

/// Where casts, roundings and shifts change their behaviour.
std::vector<ir::Literal> edge_values(DType dtype);

struct Signature {
  ir::Op op;
  std::vector<DType> operands;
  DType result;
};

/// Each pointwise primitive with each set of dtypes that it takes.
std::vector<Signature> all_signatures();

}  // namespace hagane::testing
