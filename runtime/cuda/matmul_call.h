#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/cuda/matmul.h"
#include "runtime/cuda/stream.h"

namespace hagane::runtime::cuda {

/// A Matmul at some values of its symbols, with the algorithm that cuBLASLt has chosen. Equal ones share that choice.
class MatmulCall {
 public:
  /// What cuBLASLt recommends for sm_90 and later.
  static constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;

  /// The starts of the buffers that hold the matrices, which are multiples of 16.
  struct Buffers {
    std::byte* a;
    std::byte* b;
    std::byte* result;
    std::byte* bias;
  };

  static bool is_empty(const Matmul& matmul, std::span<const int64_t> symbols);

  MatmulCall(const Device& device, const Matmul& matmul, std::span<const int64_t> symbols);

  /// The device's context is current, and the workspace is aligned to 256 bytes.
  void run(const Buffers& buffers, void* workspace, StreamHandle stream) const;

 private:
  class Plan;

  std::shared_ptr<Plan> plan_;
  std::array<int64_t, 4> offsets_;  // in bytes, in the order of Buffers
};

}  // namespace hagane::runtime::cuda
