#pragma once

// Kernels in the manner of Triton's. The body says what one program of a grid does to a block of elements. Blocks are
// ordinary tensors, on which pointwise ops, views, reductions and `dot` work. It is traced once, and compiled for the
// device of the tensors that it loads and stores.

#include <hagane/ops.h>

namespace hagane::block {

/// Runs `body` for each point of a grid of one to three axes, in no particular order.
void launch(const Sizes& grid, const std::function<void()>& body, Location where = Location::current());

/// Likewise, with whichever of `block_sizes` is fastest, and gives that. They are timed on memory of their own, once
/// for each kernel and size in a process.
int64_t launch(const std::vector<int64_t>& block_sizes, const std::function<Sizes(int64_t block_size)>& grid,
               const std::function<void(int64_t block_size)>& body, Location where = Location::current());

/// This program's index along an axis of the grid, as an int64 of no dimensions.
Tensor program_id(int axis = 0, Location where = Location::current());

/// The elements `offsets` past the first of `memory`, and `other` where the mask is false. An offset outside the tensor
/// whose mask is true is an error.
Tensor load(const Tensor& memory, const Tensor& offsets, const Tensor& mask = {}, const Scalar& other = 0,
            Location where = Location::current());
/// Writes `value`, converted, to those elements. Autograd does not see it: wrap the launch in an autograd::Function.
void store(const Tensor& memory, const Tensor& offsets, const Tensor& value, const Tensor& mask = {},
           Location where = Location::current());

using hagane::arange;
using hagane::where;

inline Tensor dot(const Tensor& a, const Tensor& b, Location where = Location::current()) { return mm(a, b, where); }
/// The quotient, rounded up.
inline Size cdiv(const Size& count, const Size& block_size) { return (count + block_size - 1) / block_size; }

}  // namespace hagane::block
