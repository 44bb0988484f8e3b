#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tests/cuda/stand_in/host_source.h"

namespace stand_in {

/// What stands for a cubin: a line that names the architecture, and then the source. It has been built for the host
/// into a cache that all checkouts share, and that forgets what a month has not used. If the compiler refuses, the
/// Failure has its messages.
std::string compile(const std::string& cuda, int architecture);

struct Kernel : KernelDeclaration {
  void (*enter)(const uint64_t* parameters);
  std::span<const std::byte> constants;  // which it may read
  int max_shared_bytes = 48 << 10;
};

/// A cubin that has been loaded for a device of that architecture.
class Module {
 public:
  Module(const char* image, int architecture);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  std::vector<Kernel> kernels;

 private:
  void* library_;
};

}  // namespace stand_in
