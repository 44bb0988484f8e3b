#include "runtime/allocator.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>
#include <span>

#include "ir/forks.h"
#include "runtime/offload.h"
#include "runtime/poison.h"
#include "runtime/recording.h"

namespace hagane::runtime {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 48;
constexpr int64_t kHugePage = 2 << 20;

/// Sizes round up to one of four steps between powers of two, so that a tensor that grows a little at each call
/// still finds its block. The slack of a large block is never touched, and so takes no physical memory.
struct SizeClass {
  int index;
  int64_t bytes;
};

constexpr SizeClass size_class(int64_t bytes) {
  const uint64_t last_line = std::max<int64_t>(bytes - 1, 0) / kAlignment;
  const int shift = std::max(static_cast<int>(std::bit_width(last_line)) - 3, 0);
  const int leading_bits = static_cast<int>(last_line >> shift);
  return {4 * shift + leading_bits, (int64_t{leading_bits + 1} << shift) * kAlignment};
}

bool could_map(int64_t bytes) {
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages != MAP_FAILED && munmap(pages, bytes) == 0;
}

/// In small pieces, so the holes in the heap count too.
bool could_allocate(int64_t bytes) {
  if (could_map(bytes)) return true;
  const auto holes = static_cast<int64_t>(mallinfo2().fordblks);
  return holes >= bytes || could_map(bytes - holes);
}

/// It asks the system only each time that memory has grown by a part of the spare.
bool leaves_spare_memory(int64_t fresh_bytes) {
  constexpr int64_t kBookkeeping = 2048;  // about what a tensor takes beside its elements
  static constinit std::atomic<int64_t> unchecked = 0;
  unchecked += fresh_bytes + kBookkeeping;
  if (unchecked < kSpareBytes / 8) return true;
  const bool leaves = could_allocate(kSpareBytes);
  unchecked = leaves ? 0 : kSpareBytes;
  return leaves;
}

void* allocate_from_system(int64_t bytes) {
  void* const block = std::aligned_alloc(kAlignment, bytes);
  if (block == nullptr || !leaves_spare_memory(bytes)) {
    std::free(block);
    return nullptr;
  }
  if (bytes >= 2 * kHugePage) {
    // Huge pages mean fewer faults now and fewer TLB misses later. It is only advice, and may be refused.
    const uintptr_t start = reinterpret_cast<uintptr_t>(block);
    const uintptr_t skipped = -start % kHugePage;
    madvise(static_cast<std::byte*>(block) + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return block;
}

class BlockCache {
 public:
  static BlockCache& instance() { return ir::process_wide<BlockCache>(); }

  /// The block freed last, which is the likeliest to be in the CPU's caches still, or null. Either way the
  /// `wanted` bytes count as in use from now on.
  void* take(SizeClass size, int64_t wanted) {
    const std::scoped_lock lock(mutex_);
    count(wanted);
    Bin& bin = bins_[size.index];
    return bin.top != nullptr ? pop(bin) : nullptr;
  }

  /// The smallest block of at least that size, and its bytes. If there is none the caller will make one, which can
  /// also do the work of the one made before, so that goes back to the system.
  std::pair<void*, int64_t> lend(SizeClass size) {
    const std::scoped_lock lock(mutex_);
    for (Bin& bin : std::span(bins_).subspan(size.index)) {
      if (bin.top == nullptr) continue;
      count(bin.block_bytes);
      return {pop(bin), bin.block_bytes};
    }
    if (Bin& outgrown = bins_[std::exchange(made_to_lend_, size.index)]; outgrown.top != nullptr)
      std::free(pop(outgrown));
    return {nullptr, 0};
  }

  void put(void* block, SizeClass size, int64_t wanted) {
    const std::scoped_lock lock(mutex_);
    count(-wanted);
    evict_down_to(kMaxCachedBytes - size.bytes);
    poison_beyond(block, sizeof(FreeBlock), size.bytes);
    Bin& bin = bins_[size.index];
    bin = {.top = new (block) FreeBlock{bin.top}, .block_bytes = size.bytes, .last_use = ++clock_};
    bytes_ += size.bytes;
  }

  /// For bytes that were taken and will never be put back.
  void write_off(int64_t wanted) {
    const std::scoped_lock lock(mutex_);
    count(-wanted);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    evict_down_to(0);
  }

  int64_t bytes() {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

 private:
  struct FreeBlock {
    FreeBlock* next;
  };

  struct Bin {
    FreeBlock* top = nullptr;
    int64_t block_bytes = 0;
    uint64_t last_use = 0;
  };

  void count(int64_t change) {
    in_use_ += change;
    if (is_recording()) [[unlikely]]
      record_memory(-1, change, in_use_);
  }

  void* pop(Bin& bin) {
    bytes_ -= bin.block_bytes;
    return std::exchange(bin.top, bin.top->next);
  }

  void evict_down_to(int64_t limit) {
    const auto age = [](const Bin& bin) { return bin.top != nullptr ? bin.last_use : UINT64_MAX; };
    while (bytes_ > limit) std::free(pop(*std::ranges::min_element(bins_, {}, age)));
  }

  ir::ForkSafeMutex<> mutex_;
  std::array<Bin, size_class(kMaxBytes).index + 1> bins_;
  int64_t bytes_ = 0;
  int64_t in_use_ = 0;
  uint64_t clock_ = 0;
  int made_to_lend_ = size_class(kMaxBytes).index;  // at first, a bin that is always empty
};

void* allocate(int64_t bytes) {
  const SizeClass size = size_class(bytes);
  BlockCache& cache = BlockCache::instance();
  if (void* const block = cache.take(size, bytes)) return block;
  if (void* const block = allocate_from_system(size.bytes)) return block;
  cache.clear();
  void* const block = allocate_from_system(size.bytes);
  if (block == nullptr) cache.write_off(bytes);
  return block;
}

}  // namespace

Allocation::Allocation(int64_t bytes, const ir::Origin& origin) : bytes_(bytes) {
  if (bytes >= 0 && bytes <= kMaxBytes) data_ = static_cast<std::byte*>(allocate(bytes));
  if (data_ == nullptr) ir::fail(origin, "out of memory: cannot allocate {} bytes", bytes);
  poison_beyond(data_, bytes, size_class(bytes).bytes);
}

Allocation Allocation::borrow(int64_t bytes) {
  if (bytes < 0 || bytes > kMaxCachedBytes) return Allocation(bytes);
  const auto [block, block_bytes] = BlockCache::instance().lend(size_class(bytes));
  if (block == nullptr) return Allocation(bytes);
  Allocation borrowed;
  borrowed.data_ = static_cast<std::byte*>(block);
  borrowed.bytes_ = block_bytes;
  poison_beyond(block, bytes, block_bytes);
  return borrowed;
}

Allocation::~Allocation() {
  if (data_ == nullptr) return;
  release_offloaded(data_, bytes_);
  const SizeClass size = size_class(bytes_);
  if (size.bytes > kMaxCachedBytes) {
    std::free(data_);
    BlockCache::instance().write_off(bytes_);
  } else {
    BlockCache::instance().put(data_, size, bytes_);
  }
}

int64_t cached_bytes() { return BlockCache::instance().bytes(); }

void release_cached_memory() {
  BlockCache::instance().clear();
  malloc_trim(0);
}

void require_spare_memory() {
  if (could_allocate(kSpareBytes / 2)) return;
  BlockCache::instance().clear();
  if (!could_allocate(kSpareBytes / 2))
    ir::fail({}, "out of memory: compiling needs {} MiB to spare", (kSpareBytes / 2) >> 20);
}

}  // namespace hagane::runtime
