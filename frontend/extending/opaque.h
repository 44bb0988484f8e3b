#pragma once

// The way of an opaque op: into the graph as an external callee, and from there to the user's kernel.

#include "frontend/extending/schema.h"
#include "ir/external.h"

namespace hagane::detail {

inline ir::ExternalMemory memory_of(Device::Type device) {
  return device == Device::Type::CPU ? ir::ExternalMemory::Host : ir::ExternalMemory::Gpu;
}

/// The schema has the op's full name. A gradient at the results is refused.
std::vector<Tensor> record_opaque(const Schema& schema, const Boxed& shape_rule, const Boxed::Values& arguments,
                                  Device device);

/// What that name is to be bound to.
ir::ExternalFunction as_external(Schema schema, Boxed kernel);

}  // namespace hagane::detail
