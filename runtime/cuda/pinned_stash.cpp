#include "runtime/cuda/pinned_stash.h"

#include <map>
#include <mutex>

#include "runtime/cuda/allocator.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/per_device.h"

namespace hagane::runtime::cuda {
namespace {

/// A device's way to the host. Pinning is slow, so blocks are kept. Only this stream touches them, which puts each
/// use of a block after the one before.
class Transfers {
 public:
  using Block = std::pair<int64_t, void*>;

  explicit Transfers(const Device& device) : stream_(device) {}

  const Stream& stream() const { return stream_.get(); }

  /// It needs a DeviceScope.
  Block take(int64_t bytes, const ir::Origin& origin) {
    const std::scoped_lock lock(mutex_);
    const int64_t wanted = block_bytes(bytes);
    if (const auto found = free_.lower_bound(wanted); found != free_.end() && found->first / 2 <= wanted) {
      const Block block = *found;
      free_.erase(found);
      return block;
    }
    Block block = {wanted, nullptr};
    if (driver().host_allocate.unchecked(&block.second, block.first, kHostAllocPortable) != kSuccess)
      fail(origin, "out of memory: cannot pin {} bytes on the host for an offloaded value", bytes);
    return block;
  }

  void put(Block block) {
    const std::scoped_lock lock(mutex_);
    free_.insert(block);
  }

 private:
  OwnedStream stream_;
  std::mutex mutex_;
  std::multimap<int64_t, void*> free_;
};

class PinnedStash : public Stash {
 public:
  PinnedStash(int64_t bytes, const Stream& stream, const ir::Origin& origin)
      : Stash(bytes),
        stream_(stream),
        transfers_(per_device<Transfers>(stream.device)),
        origin_(origin),
        moved_(stream.device),
        pinned_(transfers_.take(bytes, origin)) {}
  ~PinnedStash() override {
    release_on(stream_.device, [&] {
      transfers_.put(pinned_);
      drop_copy();
    });
  }
  PinnedStash(const PinnedStash&) = delete;
  PinnedStash& operator=(const PinnedStash&) = delete;

  void store(const void* data) {
    copy_ = Allocation(stream_, bytes, origin_);
    copy_on_device(copy_.data(), data, bytes, stream_);
    transfer([&](StreamHandle on) { driver().copy_to_host(pinned_.second, copy_.data(), bytes, on); });
  }

  void evict() override {
    const std::scoped_lock lock(mutex_);
    drop_copy();
  }

  void prefetch() override {
    const std::scoped_lock lock(mutex_);
    if (!has_been_loaded_) fetch();
  }

  void load(void* destination, const ir::Origin& /*origin*/) override {
    const std::scoped_lock lock(mutex_);
    fetch();
    moved_.hold_back(stream_);
    copy_on_device(destination, copy_.data(), bytes, stream_);
    drop_copy();
    has_been_loaded_ = true;
  }

 private:
  /// It comes after the work that the program's stream has now.
  void transfer(const auto& copy) {
    const DeviceScope scope(stream_.device);
    moved_.record(stream_);
    moved_.hold_back(transfers_.stream());
    if (bytes > 0) copy(transfers_.stream().handle);
    moved_.record(transfers_.stream());
  }

  void fetch() {
    if (copy_.data() != nullptr) return;
    copy_ = Allocation(stream_, bytes, origin_);
    transfer([&](StreamHandle on) { driver().copy_to_device(copy_.data(), pinned_.second, bytes, on); });
  }

  void drop_copy() {
    if (copy_.data() == nullptr) return;
    moved_.hold_back(stream_);
    copy_ = Allocation();
  }

  Stream stream_;
  Transfers& transfers_;
  ir::Origin origin_;
  std::mutex mutex_;
  Event moved_;
  Transfers::Block pinned_;
  Allocation copy_;
  bool has_been_loaded_ = false;
};

}  // namespace

std::shared_ptr<Stash> stash_in_pinned_memory(const void* data, int64_t bytes, StreamHandle stream,
                                              const ir::Origin& origin) {
  const std::optional<int> index = device_of(data);
  if (!index) fail(origin, "a value to offload is not in the memory of a GPU");
  const Device& device = Device::at(*index);
  const DeviceScope scope(device);
  auto stash = std::make_shared<PinnedStash>(bytes, Stream{device, stream}, origin);
  stash->store(data);
  return stash;
}

}  // namespace hagane::runtime::cuda
