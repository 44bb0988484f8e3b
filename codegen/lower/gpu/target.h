#pragma once

#include <cstdint>
#include <optional>

namespace hagane::codegen::gpu {

/// What scheduling needs to know about a GPU. The defaults are those of an A100.
struct Target {
  int architecture = 80;  // as in sm_80, which is the oldest that is supported
  int multiprocessors = 108;
  int64_t shared_bytes = 163 << 10;  // the most that one block can have
  bool has_blas = true;              // whether matmuls may go to cuBLASLt
  bool tf32 = false;                 // whether float32 contractions may round their factors to TF32
  /// In place of `tf32`, for contractions whose origin is a convolution or its gradient. PyTorch has a flag for each.
  std::optional<bool> tf32_in_convolutions = {};
};

}  // namespace hagane::codegen::gpu
