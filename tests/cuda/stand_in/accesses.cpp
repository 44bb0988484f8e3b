#include "tests/cuda/stand_in/accesses.h"

#include <algorithm>
#include <cstring>

#include "tests/cuda/stand_in/failure.h"
#include "tests/cuda/stand_in/grid.h"

namespace stand_in {
namespace {

int64_t offset_in(const void* start, const void* address) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start));
}

bool holds(std::span<const std::byte> memory, const void* address, int64_t bytes) {
  const int64_t offset = offset_in(memory.data(), address);
  return offset >= 0 && offset <= std::ssize(memory) - bytes;
}

[[noreturn]] void report_stray(Access access, const void* address, int64_t bytes, const Launch& launch) {
  std::span<const std::byte> nearest(SharedMemory::data(), launch.shared_bytes);
  const auto distance = [&](std::span<const std::byte> memory) {
    const int64_t offset = offset_in(memory.data(), address);
    return std::max(-offset, offset - std::ssize(memory));
  };
  for (const std::span<const std::byte> buffer : launch.buffers) {
    if (distance(buffer) < distance(nearest)) nearest = buffer;
  }
  fail(Status::IllegalAddress, "out of bounds: it {} {} bytes at {} in {} of {}",
       access == Access::Read ? "reads" : "writes", bytes, offset_in(nearest.data(), address),
       nearest.data() == SharedMemory::data() ? "shared memory" : "an allocation", nearest.size());
}

void watch(Access access, const void* address, int64_t bytes, int alignment) {
  if (!Grid::is_local(address)) check_access(access, address, bytes, alignment);
}

}  // namespace

STAND_IN_EXPORT void stand_in_misaligned(const void* address, int bytes) {
  fail(Status::MisalignedAddress, "misaligned: an access of {} bytes is at {}", bytes, address);
}

bool check_access(Access access, const void* address, int64_t bytes, int alignment) {
  if ((reinterpret_cast<uintptr_t>(address) & (alignment - 1)) != 0) stand_in_misaligned(address, alignment);
  Grid& grid = Grid::running();
  const Launch& launch = grid.launch;
  if (holds({SharedMemory::data(), static_cast<size_t>(launch.shared_bytes)}, address, bytes)) {
    const int64_t offset = offset_in(SharedMemory::data(), address);
    if (access == Access::Read) grid.shared.note_read(grid.thread().index, offset, bytes);
    if (access == Access::Write) grid.shared.note_write(grid.thread().index, offset, bytes);
    return false;
  }
  if (access == Access::Read && (holds(std::as_bytes(std::span(launch.parameters)), address, bytes) ||
                                 holds(launch.kernel.constants, address, bytes)))
    return false;
  if (std::ranges::none_of(launch.buffers, [&](auto buffer) { return holds(buffer, address, bytes); }))
    report_stray(access, address, bytes, launch);
  require(!grid.thread().is_early, Status::LaunchFailed,
          "race: it touches global memory while earlier kernels may still run");
  return true;
}

STAND_IN_EXPORT bool stand_in_atomic(void* address, int bytes) {
  return check_access(Access::Atomic, address, bytes, bytes);
}

// What code that is compiled for ThreadSanitizer calls.
// NOLINTBEGIN(readability-identifier-naming)
#define STAND_IN_HOOKS(bytes, alignment)                                                                             \
  STAND_IN_EXPORT void __tsan_read##bytes(const void* address) { watch(Access::Read, address, bytes, alignment); }   \
  STAND_IN_EXPORT void __tsan_write##bytes(void* address) { watch(Access::Write, address, bytes, alignment); }       \
  STAND_IN_EXPORT void __tsan_unaligned_read##bytes(const void* address) { watch(Access::Read, address, bytes, 1); } \
  STAND_IN_EXPORT void __tsan_unaligned_write##bytes(void* address) { watch(Access::Write, address, bytes, 1); }
STAND_IN_HOOKS(1, 1)
STAND_IN_HOOKS(2, 2)
STAND_IN_HOOKS(4, 4)
STAND_IN_HOOKS(8, 8)
STAND_IN_HOOKS(16, 8)

STAND_IN_EXPORT void __tsan_init() {}

STAND_IN_EXPORT void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  watch(Access::Read, from, bytes, 1);
  watch(Access::Write, to, bytes, 1);
  return std::memmove(to, from, bytes);
}

STAND_IN_EXPORT void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return __tsan_memmove(to, from, bytes);
}

STAND_IN_EXPORT void* __tsan_memset(void* to, int value, size_t bytes) {
  watch(Access::Write, to, bytes, 1);
  return std::memset(to, value, bytes);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
