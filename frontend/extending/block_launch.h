#pragma once

#include "frontend/core/tensor_impl.h"
#include "ir/callee.h"

namespace hagane::detail {

/// A block kernel that has been traced, with what it is to run on.
struct BlockLaunch {
  struct Destination {
    std::shared_ptr<Storage> storage;
    Layout place;
  };

  ir::Callee callee;
  std::vector<Value> operands;
  std::vector<Destination> destinations;  // one for each result
  Device device;
};

/// The best of a few runs, in seconds, with zeros for operands. Infinity if it does not compile, or fails on those.
double time_launch(const BlockLaunch& launch);

}  // namespace hagane::detail
