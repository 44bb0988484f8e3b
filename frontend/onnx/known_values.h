// ONNX computes shapes with the ops that it computes tensors with. They are recorded like any others, and where an op
// needs such a value to shape its result, the nodes behind it are interpreted on the spot. Elements that come from
// dynamic sizes stay symbolic through integer arithmetic and any rearranging; other uses guard them. Small inputs that
// are reached are guarded by value. Anything else is read, which is a graph break. All of these need an OpScope.
#pragma once

#include <hagane/tensor.h>

#include "ir/literal.h"
#include "ir/type.h"

namespace hagane::onnx {

/// The elements of a small tensor. Floats are truncated.
ir::Shape known_sizes(const Tensor& tensor);
/// The same with each element guarded.
std::vector<int64_t> known_integers(const Tensor& tensor);
std::vector<double> known_reals(const Tensor& tensor);

/// The most that a value depends on.
enum class Dependence : uint8_t { Sizes, SmallIntegers, SmallFloats, Data };
Dependence dependence_of(const Tensor& tensor);

/// How many nodes the functions above have looked at on this thread.
int64_t nodes_examined();

/// The value of all elements, if the tensor is plainly a constant. It adds no guard.
std::optional<ir::Literal> uniform_value(const Tensor& tensor);

}  // namespace hagane::onnx
