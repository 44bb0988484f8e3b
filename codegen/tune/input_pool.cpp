#include "codegen/tune/input_pool.h"

#include <algorithm>
#include <utility>

#include "codegen/tune/reach.h"

namespace hagane::codegen {
namespace {

/// More than a thread or a GPU gets of any last-level cache.
constexpr int64_t kColdBytes = int64_t{96} << 20;

/// The bytes of the program's inputs that its kernels reach, or as many as make them cold.
int64_t input_bytes(const passes::Plan& plan, std::span<const int64_t> symbols) {
  std::map<int, int64_t> reached;
  for (const passes::Launch& launch : plan.launches) {
    const std::vector<Reach> reaches = reach_of(launch.kernel, symbols);
    for (size_t i = 0; i < reaches.size(); ++i) {
      if (launch.buffers[i].space != passes::Placement::Space::Input) continue;
      int64_t& bytes = reached[launch.buffers[i].index];
      bytes = std::max(bytes, reaches[i].end * element_size(launch.kernel.buffers[i]));
    }
  }
  int64_t total = 0;
  for (const auto& [input, bytes] : reached) total = std::min(total + align_sample(bytes), kColdBytes);
  return total;
}

}  // namespace

InputPool::InputPool(const Backend& backend)
    : backend_(backend), least_bytes_(input_bytes(backend.plan, backend.symbols)) {}

void InputPool::reserve(DType dtype, int64_t bytes) {
  Ring& ring = rings_[dtype];
  bytes = std::max(bytes, least_bytes_);
  if (ring.bytes >= bytes && ring.memory) return;
  ring = {backend_.allocate(bytes), bytes};
  backend_.fill({ring.memory.get(), static_cast<size_t>(bytes)}, dtype, {}, UINT64_MAX);
}

std::byte* InputPool::next(DType dtype, int64_t bytes) {
  Ring& ring = rings_.at(dtype);
  if (ring.position + bytes > ring.bytes) ring.position = 0;
  return ring.memory.get() + std::exchange(ring.position, ring.position + align_sample(bytes));
}

void InputPool::rewind() {
  for (auto& [dtype, ring] : rings_) ring.position = 0;
}

}  // namespace hagane::codegen
