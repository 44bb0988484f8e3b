#pragma once

#include <cstdint>

namespace hagane::codegen {

inline constexpr int kLineBytes = 64;

/// What scheduling needs to know about a CPU.
struct Target {
  int vector_bytes = 32;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;   // data cache of one core
  int64_t l2_bytes = 512 << 10;  // likewise
  int threads = 1;               // only sizes tasks; it never changes the order of a sum

  // Whether one instruction multiplies the narrow elements in each 32-bit lane of two vectors, and sums the products.
  bool multiplies_bytes = false;     // four unsigned bytes by four signed ones
  bool multiplies_int16 = false;     // two by two
  bool multiplies_bfloat16 = false;  // likewise
};

}  // namespace hagane::codegen
