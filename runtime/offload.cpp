#include "runtime/offload.h"

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "ir/external.h"
#include "ir/forks.h"
#include "runtime/cuda/pinned_stash.h"

namespace hagane::runtime {
namespace {

constexpr int kFetchedAhead = 2;

using Stashes = std::map<const void*, std::shared_ptr<Stash>>;

/// Stashes are destroyed outside of the lock, since one may free memory in turn.
struct Registry {
  ir::ForkSafeMutex<> mutex;
  Stashes by_ticket;
};

Registry& registry() { return ir::process_wide<Registry>(); }

std::atomic<bool> has_stashes = false;

int64_t bytes_of(const ir::ExternalBuffer& buffer) {
  int64_t bytes = element_size(buffer.dtype);
  for (const int64_t size : buffer.sizes) bytes *= size;
  return bytes;
}

void store(const ir::ExternalCall& call, ir::ExternalMemory memory) {
  thread_local std::weak_ptr<Stash> latest;
  if (const auto earlier = latest.lock()) earlier->evict();
  const ir::ExternalBuffer& value = call.operands.front();
  void* const ticket = call.results.front().data;
  std::shared_ptr<Stash> stash =
      memory == ir::ExternalMemory::Host
          ? stash_in_file(value.data, bytes_of(value), call.origin)
          : cuda::stash_in_pinned_memory(value.data, bytes_of(value), static_cast<cuda::StreamHandle>(call.stream),
                                         call.origin);
  stash->previous = std::exchange(latest, stash);
  const std::scoped_lock lock(registry().mutex);
  registry().by_ticket[ticket].swap(stash);
  has_stashes = true;
}

std::shared_ptr<Stash> find_stash(const void* ticket) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().by_ticket.find(ticket);
  return found != registry().by_ticket.end() ? found->second : nullptr;
}

void load(const ir::ExternalCall& call) {
  std::shared_ptr<Stash> stash = find_stash(call.operands.front().data);
  if (!stash || stash->bytes != bytes_of(call.results.front()))
    fail(call.origin, "an offloaded value is wanted on another device than the one that has stored it");
  stash->load(call.results.front().data, call.origin);
  for (int ahead = 0; ahead < kFetchedAhead; ++ahead) {
    stash = stash->previous.lock();
    if (!stash) return;
    stash->prefetch();
  }
}

}  // namespace

void bind_offloading() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const ir::ExternalMemory memory : {ir::ExternalMemory::Host, ir::ExternalMemory::Gpu}) {
      bind_external(std::string(kOffload), memory, [memory](const ir::ExternalCall& call) { store(call, memory); });
      bind_external(std::string(kLoadOffloaded), memory, load);
    }
  });
}

void release_offloaded(const std::byte* memory, int64_t bytes) {
  if (!has_stashes.load(std::memory_order_relaxed)) return;
  Stashes released;
  const std::scoped_lock lock(registry().mutex);
  Stashes& all = registry().by_ticket;
  const auto end = all.lower_bound(memory + bytes);
  for (auto next = all.lower_bound(memory); next != end;) released.insert(all.extract(next++));
  has_stashes = !all.empty();
}

int64_t offloaded_bytes() {
  const std::scoped_lock lock(registry().mutex);
  int64_t bytes = 0;
  for (const auto& [ticket, stash] : registry().by_ticket) bytes += stash->bytes;
  return bytes;
}

}  // namespace hagane::runtime
