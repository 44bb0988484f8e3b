#include "tests/cuda/stand_in/shared_memory.h"

#include <cstring>

#include "tests/cuda/stand_in/failure.h"

/// What kernels declare as `extern __shared__`.
extern "C" {
__attribute__((visibility("default"), aligned(1024))) std::byte shared[stand_in::SharedMemory::kCapacity];
}

namespace stand_in {
namespace {

[[noreturn]] void report_race(const char* access, int64_t offset, int other, const char* other_access) {
  fail(Status::LaunchFailed, "race: it {} byte {} of shared memory, which {} {} with no barrier between", access,
       offset, other < 0 ? "other threads" : fmt::format("thread {}", other), other_access);
}

[[noreturn]] void report_in_flight(int64_t offset) {
  fail(Status::LaunchFailed, "race: it touches byte {} of shared memory while cp.async is filling it", offset);
}

}  // namespace

std::byte* SharedMemory::data() { return shared; }

void SharedMemory::start_block() {
  std::memset(shared, kPoison, history_.size());
  for (History& byte : history_) byte.in_flight = false;
  ++phase_;
}

void SharedMemory::check_bounds(int64_t offset, int64_t bytes) const {
  if (offset < 0 || offset + bytes > std::ssize(history_))
    fail(Status::IllegalAddress, "out of bounds: {} bytes at {} in shared memory of {}", bytes, offset,
         history_.size());
}

void SharedMemory::note(Touch& touch, int thread) const {
  touch = {phase_, by_another(touch, thread) ? kSeveral : static_cast<int16_t>(thread)};
}

void SharedMemory::note_read(int thread, int64_t offset, int64_t bytes) {
  check_bounds(offset, bytes);
  for (int64_t at = offset; at < offset + bytes; ++at) {
    History& byte = history_[at];
    if (byte.in_flight) report_in_flight(at);
    if (by_another(byte.write, thread)) report_race("reads", at, byte.write.thread, "wrote");
    note(byte.read, thread);
  }
}

void SharedMemory::note_write(int thread, int64_t offset, int64_t bytes) {
  check_bounds(offset, bytes);
  for (int64_t at = offset; at < offset + bytes; ++at) {
    History& byte = history_[at];
    if (byte.in_flight) report_in_flight(at);
    if (by_another(byte.read, thread)) report_race("writes", at, byte.read.thread, "read");
    if (by_another(byte.write, thread)) overwrites_.push_back({at, shared[at], byte.write.thread});
    note(byte.write, thread);
  }
}

void SharedMemory::check_overwrites() {
  for (const auto& [offset, before, thread] : overwrites_) {
    if (shared[offset] != before) report_race("changes", offset, thread, "wrote");
  }
  overwrites_.clear();
}

void SharedMemory::set_in_flight(int64_t offset, int64_t bytes, bool in_flight) {
  for (int64_t at = offset; at < offset + bytes; ++at) history_[at].in_flight = in_flight;
}

}  // namespace stand_in
