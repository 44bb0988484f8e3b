// A model's constants. Scalars and short or uniform lists of integers become part of the graph, so that shapes can be
// worked out from them and passes can see them. All others are tensors that the model captures.
#pragma once

#include "frontend/onnx/format.h"

namespace hagane::onnx {

/// Checks the bytes against the sizes, reads those that are external, and fills in `tensor` if there is to be one.
/// `file`, which is at `path`, is the model's. It needs an OpScope.
void load_constant(Constant& constant, const std::string& name, const detail::File& file, const std::string& path);

/// The value of a constant that has been loaded. It needs an OpScope.
Tensor tensor_of(const Constant& constant);

}  // namespace hagane::onnx
