#include "runtime/cuda/copy.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <vector>

#include "runtime/cuda/failure.h"
#include "runtime/cuda/per_device.h"

namespace hagane::runtime::cuda {
namespace {

/// A ring of pinned buffers. The device works on one while the host fills or drains another.
class Staging {
 public:
  static constexpr int kSlots = 16;
  static constexpr int64_t kSlotBytes = 512 << 10;

  explicit Staging(const Device& device) {
    void* memory = nullptr;
    driver().host_allocate(&memory, kSlots * kSlotBytes, kHostAllocPortable);
    for (int i = 0; i < kSlots; ++i)
      slots_.push_back({static_cast<std::byte*>(memory) + i * kSlotBytes, Event(device)});
  }

  void upload(std::byte* to, const std::byte* from, int64_t bytes, const Stream& stream) {
    const std::scoped_lock lock(mutex_);
    for (int64_t start = 0; start < bytes; start += kSlotBytes) {
      const int64_t count = std::min(bytes - start, kSlotBytes);
      Slot& slot = take_slot();
      std::memcpy(slot.memory, from + start, count);
      driver().copy_to_device(to + start, slot.memory, count, stream.handle);
      slot.copied.record(stream);
    }
  }

  void download(std::byte* to, const std::byte* from, int64_t bytes, const Stream& stream) {
    const std::scoped_lock lock(mutex_);
    std::deque<Slot*> under_way;
    for (int64_t asked = 0, start = 0; start < bytes; start += kSlotBytes) {
      for (; asked < bytes && under_way.size() < kSlots; asked += kSlotBytes) {
        Slot& slot = *under_way.emplace_back(&take_slot());
        driver().copy_to_host(slot.memory, from + asked, std::min(bytes - asked, kSlotBytes), stream.handle);
        slot.copied.record(stream);
      }
      under_way.front()->copied.synchronize();
      std::memcpy(to + start, under_way.front()->memory, std::min(bytes - start, kSlotBytes));
      under_way.pop_front();
    }
  }

 private:
  struct Slot {
    std::byte* memory;
    Event copied;
  };

  Slot& take_slot() {
    Slot& slot = slots_[taken_++ % kSlots];
    slot.copied.synchronize();
    return slot;
  }

  std::mutex mutex_;
  std::vector<Slot> slots_;
  uint64_t taken_ = 0;
};

void order(const Stream& first, const Stream& second) {
  Event event(first.device);
  event.record(first);
  event.hold_back(second);
}

}  // namespace

void copy_to_device(void* to, const void* from, int64_t bytes, const Stream& stream) {
  const DeviceScope scope(stream.device);
  per_device<Staging>(stream.device)
      .upload(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes, stream);
}

void copy_to_host(void* to, const void* from, int64_t bytes, const Stream& stream) {
  if (bytes == 0) return stream.synchronize();
  const DeviceScope scope(stream.device);
  per_device<Staging>(stream.device)
      .download(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes, stream);
  throw_if_failed(stream.device);
}

void copy_on_device(void* to, const void* from, int64_t bytes, const Stream& stream) {
  const DeviceScope scope(stream.device);
  if (bytes > 0) driver().copy_on_device(to, from, bytes, stream.handle);
}

void copy_between(void* to, const Stream& to_stream, const void* from, const Stream& from_stream, int64_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(to_stream.device);
  order(from_stream, to_stream);
  driver().copy_to_peer(to, to_stream.device.context, from, from_stream.device.context, bytes, to_stream.handle);
  order(to_stream, from_stream);
}

void fill_with_zeros(void* address, int64_t bytes, const Stream& stream) {
  const DeviceScope scope(stream.device);
  if (bytes > 0) driver().fill(address, 0, bytes, stream.handle);
}

}  // namespace hagane::runtime::cuda
