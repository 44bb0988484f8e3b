#include "runtime/cuda/allocator.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "runtime/cuda/context.h"
#include "runtime/cuda/per_device.h"
#include "runtime/offload.h"
#include "runtime/recording.h"

namespace hagane::runtime::cuda {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 48;
constexpr int64_t kLeastStep = 512;

class BlockCache {
 public:
  explicit BlockCache(const Device& device) : device_(device) {}

  /// The block with the lowest address, or null. What a loop gets then does not depend on the order in which it frees,
  /// so its addresses repeat, as a replayed graph needs them to.
  void* take(StreamHandle stream, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto bin = bins_.find({stream, bytes});
    if (bin == bins_.end() || bin->second.empty()) return nullptr;
    std::ranges::pop_heap(bin->second, std::greater());
    void* const block = bin->second.back();
    bin->second.pop_back();
    bytes_ -= bytes;
    return block;
  }

  void put(void* block, StreamHandle stream, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    std::vector<void*>& bin = bins_[{stream, bytes}];
    bin.push_back(block);
    std::ranges::push_heap(bin, std::greater());
    bytes_ += bytes;
  }

  void clear() {
    const DeviceScope scope(device_);
    const std::scoped_lock lock(mutex_);
    wait_for_context(device_);
    bytes_ = 0;
    for (const auto& [key, blocks] : std::exchange(bins_, {})) {
      for (void* const block : blocks) driver().memory_free(block);
    }
  }

  int64_t bytes() {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

  void count(int64_t change) {
    const int64_t in_use = in_use_ += change;
    if (is_recording()) record_memory(device_.index, change, in_use);
  }

 private:
  const Device& device_;
  std::mutex mutex_;
  std::map<std::pair<StreamHandle, int64_t>, std::vector<void*>> bins_;  // heaps
  int64_t bytes_ = 0;
  std::atomic<int64_t> in_use_ = 0;
};

/// Null if there is no room.
void* allocate_from_driver(const Device& device, int64_t bytes) {
  const DeviceScope scope(device);
  void* block = nullptr;
  const Result result = driver().memory_allocate.unchecked(&block, bytes);
  if (result == kOutOfMemory) return nullptr;
  if (result != kSuccess) report_driver_error(driver().memory_allocate.name, result);
  return block;
}

void* allocate(const Stream& stream, int64_t bytes) {
  BlockCache& cache = per_device<BlockCache>(stream.device);
  if (void* const block = cache.take(stream.handle, bytes)) return block;
  if (void* const block = allocate_from_driver(stream.device, bytes)) return block;
  cache.clear();
  return allocate_from_driver(stream.device, bytes);
}

}  // namespace

Allocation::Allocation(const Stream& stream, int64_t bytes, const ir::Origin& origin)
    : stream_(stream.handle), device_(stream.device.index) {
  if (bytes >= 0 && bytes <= kMaxBytes) {
    bytes_ = block_bytes(bytes);
    data_ = static_cast<std::byte*>(allocate(stream, bytes_));
  }
  if (data_ != nullptr) {
    per_device<BlockCache>(stream.device).count(bytes_);
    return;
  }
  const DeviceScope scope(stream.device);
  size_t free = 0;
  size_t total = 0;
  driver().memory_info(&free, &total);
  ir::fail(origin, "out of memory: cannot allocate {} bytes on cuda:{}, where {} of {} are free", bytes, device_, free,
           total);
}

Allocation::~Allocation() {
  if (data_ == nullptr || !driver_is_alive()) return;
  BlockCache& cache = per_device<BlockCache>(Device::at(device_));
  release_offloaded(data_, bytes_);
  cache.count(-bytes_);
  cache.put(data_, stream_, bytes_);
}

int64_t block_bytes(int64_t bytes) {
  const int64_t step = std::max<int64_t>(std::bit_floor<uint64_t>(bytes) / 8, kLeastStep);
  return (std::max<int64_t>(bytes, 1) + step - 1) / step * step;
}

int64_t cached_bytes(const Device& device) { return per_device<BlockCache>(device).bytes(); }

void empty_cache(const Device& device) { per_device<BlockCache>(device).clear(); }

}  // namespace hagane::runtime::cuda
