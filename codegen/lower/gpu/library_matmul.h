#pragma once

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/product.h"

namespace hagane::codegen::gpu {

/// A product of plain matrices as a call of cuBLASLt, with as much of the epilogue as that rounds in the same way.
struct LibraryMatmul {
  runtime::cuda::Matmul call;
  int value;         // the one in the kernel's body that the call gives
  bool is_complete;  // if not, its result goes to a temporary, from which a map takes it
  bool is_aligned;   // whether all rows start at multiples of 16 bytes, as the library's fast kernels need
};

std::optional<LibraryMatmul> as_library_matmul(const ir::Kernel& kernel, const Product& product, const Target& target);

void lower_library_matmul(const ir::Kernel& kernel, const Product& product, LibraryMatmul matmul, Lowering& lowering);

}  // namespace hagane::codegen::gpu
