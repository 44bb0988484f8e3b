#include "tests/cuda/stand_in/memory.h"

#include <cstdlib>
#include <cstring>

#include "tests/cuda/stand_in/failure.h"

namespace stand_in {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kGap = 4096;  // so that an access just outside one allocation is not inside another

}  // namespace

Address Memory::allocate(size_t bytes, int device) {
  require(bytes > 0, Status::InvalidValue, "an allocation cannot be empty");
  void* start = nullptr;
  if (bytes > kDeviceBytes - used_bytes(device) || posix_memalign(&start, kAlignment, bytes + kGap) != 0)
    fail(Status::OutOfMemory, "out of memory");
  std::memset(start, kPoison, bytes);
  const Address address = reinterpret_cast<Address>(start) | (device == kHost ? 0 : kDeviceBit);
  allocations_[address] = {{static_cast<std::byte*>(start), bytes}, device};
  return address;
}

void Memory::pin(std::span<std::byte> bytes) {
  allocations_[reinterpret_cast<Address>(bytes.data())] = {bytes, kHost, false};
}

void Memory::free(Address address) {
  const auto entry = allocations_.extract(address);
  require(!entry.empty(), Status::InvalidValue, "the address is not that of an allocation");
  if (entry.mapped().is_owned) std::free(entry.mapped().bytes.data());
}

size_t Memory::used_bytes(int device) const {
  size_t bytes = 0;
  for (const auto& [address, allocation] : allocations_) {
    if (allocation.device == device && allocation.is_owned) bytes += allocation.bytes.size();
  }
  return bytes;
}

const Memory::Allocation* Memory::find(Address address) const {
  const auto next = allocations_.upper_bound(address);
  if (next == allocations_.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(next);
  return address - start <= allocation.bytes.size() ? &allocation : nullptr;
}

std::byte* Memory::reach(Address address, size_t bytes) const {
  const Allocation* const allocation = find(address);
  if (allocation == nullptr || bytes > allocation->bytes.size() - (on_host(address) - allocation->bytes.data()))
    fail(Status::InvalidValue, "{} bytes at {:#x} are not within an allocation", bytes, address);
  return on_host(address);
}

std::vector<std::span<std::byte>> Memory::pinned() const {
  std::vector<std::span<std::byte>> all;
  for (auto entry = allocations_.begin(); entry != allocations_.end() && !is_on_a_device(entry->first); ++entry)
    all.push_back(entry->second.bytes);
  return all;
}

}  // namespace stand_in
