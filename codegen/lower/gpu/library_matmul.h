#pragma once

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/product.h"

namespace hagane::codegen::gpu {

/// A product as a call of cuBLASLt, with as much of the epilogue as that rounds in the same way. A matrix without a
/// buffer is a temporary, whose rows are aligned as the library's fast kernels need: a map makes it before the call, or
/// takes it afterwards.
struct LibraryMatmul {
  runtime::cuda::Matmul call;
  int value;  // the one in the kernel's body that the call gives
};

std::optional<LibraryMatmul> as_library_matmul(const ir::Kernel& kernel, const Product& product, const Target& target);

void lower_library_matmul(const ir::Kernel& kernel, const Product& product, LibraryMatmul matmul, Lowering& lowering);

}  // namespace hagane::codegen::gpu
