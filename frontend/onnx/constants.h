// A model's constants. Scalars and short or uniform lists of integers become part of the graph, so that shapes can be
// worked out from them and passes can see them. All others are tensors that the model captures.
#pragma once

#include "frontend/onnx/format.h"

namespace hagane::onnx {

/// Gets each constant with its name, and whether it is an initializer.
using ConstantVisitor = std::function<void(Constant&, const std::string&, bool)>;

/// Checks each constant's bytes against its sizes, reads those that are external, fills in `tensor` if there is to be
/// one, and then visits it. The document is supported, and from `file`, which is at `path`. It needs an OpScope.
void load_constants(Document& document, const detail::File& file, const std::string& path,
                    const ConstantVisitor& visit);

/// The value of a constant that has been loaded. It needs an OpScope.
Tensor tensor_of(const Constant& constant);

}  // namespace hagane::onnx
