#pragma once

#include <hagane/detail/recycling.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/step.h"

namespace hagane::runtime {

/// A Program's expressions at some values of its symbols.
struct Sizes {
  using List = std::vector<int64_t, detail::Recycling<int64_t>>;

  List tasks;  // of each step
  List arena_offsets;
  int64_t arena_bytes = 0;

  // The most that any step with tasks has.
  int64_t max_tasks = 0;
  int64_t max_buffers = 0;
  int64_t max_scratch_bytes = 0;
  bool has_invocations = false;
};

/// What the caller of a Program passes.
struct Arguments {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  std::span<const int64_t> symbols;
};

/// Aligned memory for the length of a call: on the stack if it is small, and else from the allocator's cache.
class CallMemory {
 public:
  /// Only the largest need of a call `borrows`, or a small one would take its block.
  explicit CallMemory(int64_t bytes, bool borrows = false) {
    if (bytes > std::ssize(small_)) large_ = borrows ? Allocation::borrow(bytes) : Allocation(bytes);
  }

  std::byte* data() { return large_.data() != nullptr ? large_.data() : small_.data(); }

 private:
  alignas(kAlignment) std::array<std::byte, 4096> small_;
  Allocation large_;
};

/// One run of a Program, with all the memory that it needs: a workspace for each thread's seat, and then the arena.
class Call {
 public:
  /// A step bound to its addresses and to one seat's scratch.
  struct Launcher {
    KernelFunction function;
    const Band* band;
    const Bundle* bundle;
    void* const* buffers;
    const int64_t* symbols;
    void* scratch;

    Status run(int64_t task) const {
      Status status;
      if (band != nullptr) {
        band->run(buffers, symbols, task, scratch);
      } else if (bundle != nullptr) {
        bundle->run(function, buffers, task, scratch);
      } else {
        function(buffers, symbols, task, scratch, &status);
      }
      return status;
    }
  };

  Call(const Sizes& sizes, const Arguments& arguments, int seats)
      : sizes_(sizes),
        arguments_(arguments),
        table_bytes_(align_up(sizes.max_buffers * static_cast<int64_t>(sizeof(void*)))),
        seat_bytes_(table_bytes_ + align_up(sizes.max_scratch_bytes)),
        arena_start_(seats * seat_bytes_),
        memory_(arena_start_ + std::min(sizes.arena_bytes, INT64_MAX - arena_start_), /*borrows=*/true) {}

  const Sizes& sizes() const { return sizes_; }
  std::span<const int64_t> symbols() const { return arguments_.symbols; }

  /// It is valid until the next `bind` for this seat.
  Launcher bind(const Step& step, int seat) {
    std::byte* const workspace = memory_.data() + seat * seat_bytes_;
    void** const table = reinterpret_cast<void**>(workspace);
    for (size_t i = 0; i < step.buffers.size(); ++i) table[i] = address(step.buffers[i], workspace + table_bytes_);
    return {step.function, step.band.get(),           step.bundle.get(),
            table,         arguments_.symbols.data(), workspace + table_bytes_};
  }

  std::byte* arena() { return memory_.data() + arena_start_; }

 private:
  void* address(Buffer buffer, std::byte* scratch) {
    if (buffer.space == Buffer::Space::Input) return arguments_.inputs[buffer.index];
    if (buffer.space == Buffer::Space::Output) return arguments_.outputs[buffer.index];
    std::byte* const start = buffer.space == Buffer::Space::Arena ? memory_.data() + arena_start_ : scratch;
    return start + sizes_.arena_offsets[buffer.index];
  }

  const Sizes& sizes_;
  Arguments arguments_;
  int64_t table_bytes_;
  int64_t seat_bytes_;
  int64_t arena_start_;
  CallMemory memory_;
};

}  // namespace hagane::runtime
