#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace stand_in {

/// A `CUdeviceptr`.
using Address = uint64_t;

/// All the memory that the driver knows. The address of a device's memory has a high bit set, so the host crashes if it
/// follows one.
class Memory {
 public:
  static constexpr int kHost = -1;
  static constexpr size_t kDeviceBytes = size_t{4} << 30;

  struct Allocation {
    std::span<std::byte> bytes;
    int device;  // or the host, where it is pinned and every device can reach it
    bool is_owned = true;
  };

  static bool is_on_a_device(Address address) { return address >> 48 == kDeviceBit >> 48; }
  static std::byte* on_host(Address address) { return reinterpret_cast<std::byte*>(address & ~kDeviceBit); }

  Address allocate(size_t bytes, int device);
  void pin(std::span<std::byte> bytes);
  void free(Address address);
  size_t used_bytes(int device) const;

  /// The one that the address is in or at the end of, or null.
  const Allocation* find(Address address) const;
  /// It fails unless all of them are in one allocation.
  std::byte* reach(Address address, size_t bytes) const;
  std::vector<std::span<std::byte>> pinned() const;

 private:
  static constexpr Address kDeviceBit = Address{1} << 54;

  std::map<Address, Allocation> allocations_;
};

}  // namespace stand_in
