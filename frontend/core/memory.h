#pragma once

#include <functional>

#include "runtime/allocator.h"

namespace hagane::detail {

/// The bytes of a storage or of a computed value: ours, or borrowed from the user.
class Memory {
 public:
  explicit Memory(int64_t bytes, const ir::Origin& origin = {})
      : allocation_(bytes, origin), data_(allocation_.data()) {}
  Memory(void* data, std::function<void()> release)
      : data_(static_cast<std::byte*>(data)), release_(std::move(release)), exposed_(true) {}
  ~Memory() {
    if (release_) release_();
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  std::byte* data() const { return data_; }

  /// Whether the user has the address, and so may read or write at any time between ops.
  bool exposed() const { return exposed_; }
  void expose() { exposed_ = true; }

 private:
  runtime::Allocation allocation_;
  std::byte* data_;
  std::function<void()> release_;
  bool exposed_ = false;
};

}  // namespace hagane::detail
