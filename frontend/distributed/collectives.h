#pragma once

#include <hagane/distributed.h>

#include "frontend/core/node.h"
#include "ir/collective.h"

namespace hagane::detail {

struct GroupAccess {
  static int id(distributed::ProcessGroup group) { return group.id_; }
  static distributed::ProcessGroup with_id(int id) {
    distributed::ProcessGroup group;
    group.id_ = id;
    return group;
  }
};

/// Records a collective after all that have been recorded for the device, and after the one whose token is `after`.
/// It gives a result of each of the `shapes`. In a group of one those are the operands. It needs an OpScope.
std::vector<Value> record_collective(const ir::Collective& collective, std::vector<Value> operands,
                                     const std::vector<ir::Shape>& shapes, Device device, const Value& after = {});

/// A token that orders nothing, and that makes a collective differ from every other.
Value fresh_token();

/// Running such a node twice, or on some ranks only, would put the ranks out of step.
inline bool is_collective(const Node& node) {
  return node.op == ir::Op::Call && !node.is_computed() && is_collective(*node.attributes[ir::attr::kCallee]);
}

/// Makes the outermost OpScope run what is pending. Other ranks may be waiting for it, whether this one reads it or
/// not.
void flush_soon();

}  // namespace hagane::detail
