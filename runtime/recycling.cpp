#include <hagane/detail/recycling.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <new>
#include <utility>

#include "runtime/poison.h"

namespace hagane::detail {
namespace {

/// Blocks are powers of two, and a thread keeps up to this many bytes of each size.
constexpr size_t kKeptBytes = size_t{256} << 10;

struct FreeBlock {
  FreeBlock* next;
};

struct Shelf {
  FreeBlock* top = nullptr;
  size_t bytes = 0;
};

/// It has no destructor, since tensors with static lifetime give their blocks back after the thread's have run.
struct Shelves {
  std::array<Shelf, std::bit_width(kKeptBytes)> by_size;
  enum class State : uint8_t { Unused, Open, Closed } state = State::Unused;
};

constinit thread_local Shelves shelves;

struct EmptyShelvesAtExit {
  ~EmptyShelvesAtExit() {
    shelves.state = Shelves::State::Closed;
    for (Shelf& shelf : shelves.by_size) {
      while (shelf.top != nullptr) ::operator delete(std::exchange(shelf.top, shelf.top->next));
    }
  }
};

size_t block_bytes(size_t bytes) { return std::bit_ceil(std::max(bytes, sizeof(FreeBlock))); }

}  // namespace

void* take_block(size_t bytes) {
  if (bytes > kKeptBytes) return ::operator new(bytes);
  bytes = block_bytes(bytes);
  Shelf& shelf = shelves.by_size[std::countr_zero(bytes)];
  if (shelf.top == nullptr) return ::operator new(bytes);
  shelf.bytes -= bytes;
  runtime::poison_beyond(shelf.top, bytes, bytes);
  return std::exchange(shelf.top, shelf.top->next);
}

void give_back_block(void* block, size_t bytes) noexcept {
  Shelves& own = shelves;
  if (bytes > kKeptBytes || own.state == Shelves::State::Closed) return ::operator delete(block);
  if (own.state == Shelves::State::Unused) {
    [[maybe_unused]] thread_local const EmptyShelvesAtExit closer;
    own.state = Shelves::State::Open;
  }
  bytes = block_bytes(bytes);
  Shelf& shelf = own.by_size[std::countr_zero(bytes)];
  if (shelf.bytes + bytes > kKeptBytes) return ::operator delete(block);
  shelf = {new (block) FreeBlock{shelf.top}, shelf.bytes + bytes};
  runtime::poison_beyond(block, sizeof(FreeBlock), bytes);
}

}  // namespace hagane::detail
