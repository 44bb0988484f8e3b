#include "codegen/linked_program.h"

#include <cstring>

#include "runtime/cuda/copy.h"

namespace hagane::codegen {

void LinkedProgram::read(ir::Array& to, const void* from, runtime::cuda::StreamHandle handle) const {
  const std::span bytes = to.bytes();
  if (bytes.empty()) return;
  if (on_gpu != nullptr) return copy_to_host(bytes.data(), from, std::ssize(bytes), stream(handle));
  std::memcpy(bytes.data(), from, bytes.size());
}

void LinkedProgram::write(void* to, const ir::Array& from, runtime::cuda::StreamHandle handle) const {
  const std::span bytes = from.bytes();
  if (bytes.empty()) return;
  if (on_gpu != nullptr) return copy_to_device(to, bytes.data(), std::ssize(bytes), stream(handle));
  std::memcpy(to, bytes.data(), bytes.size());
}

}  // namespace hagane::codegen
