#pragma once

#include <map>

#include "codegen/tune/backend.h"

namespace hagane::codegen {

/// Stands for all the inputs of a program. Handing out one stretch after another makes each as cold as a weight is
/// when a call comes round to it again: in the caches for a small model, and in main memory for a large one.
class InputPool {
 public:
  explicit InputPool(const Backend& backend);

  /// Makes room for stretches of so many bytes in all to be in use at once. It may move those handed out before.
  void reserve(DType dtype, int64_t bytes);
  /// Floats that nobody may write to. Until the next `reserve`, the same stretches follow each `rewind`.
  std::byte* next(DType dtype, int64_t bytes);
  void rewind();

 private:
  struct Ring {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
    int64_t position = 0;
  };

  const Backend& backend_;
  int64_t least_bytes_;
  std::map<DType, Ring> rings_;
};

}  // namespace hagane::codegen
