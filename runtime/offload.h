// Values that wait outside of a device's memory. Storing one gives a ticket, an i64[] that stands for it by its address
// alone: the value is kept until the ticket's memory is freed or gets another, so that no way out of a call leaks it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ir/diagnostics.h"

namespace hagane::runtime {

/// The external functions from a value to its ticket, and back.
inline constexpr std::string_view kOffload = "hagane_offload";
inline constexpr std::string_view kLoadOffloaded = "hagane_load_offloaded";

/// Binds them, for the CPU and for GPUs.
void bind_offloading();

void set_offload_folder(const std::string& path);

/// Drops the values whose tickets lie in that memory.
void release_offloaded(const std::byte* memory, int64_t bytes);
/// The size of all values that are kept.
int64_t offloaded_bytes();

/// One such value. A backward pass wants them in about the reverse of the order in which they were stored.
class Stash {
 public:
  explicit Stash(int64_t bytes) : bytes(bytes) {}
  virtual ~Stash() = default;
  Stash(const Stash&) = delete;
  Stash& operator=(const Stash&) = delete;

  /// A later value is being stored, so this one is not needed soon.
  virtual void evict() {}
  /// Starts to bring it near, and does not wait.
  virtual void prefetch() = 0;
  virtual void load(void* destination, const ir::Origin& origin) = 0;

  const int64_t bytes;
  std::weak_ptr<Stash> previous;
};

/// An Error says why the file cannot be written, as when the disk is full.
std::shared_ptr<Stash> stash_in_file(const void* data, int64_t bytes, const ir::Origin& origin);

}  // namespace hagane::runtime
