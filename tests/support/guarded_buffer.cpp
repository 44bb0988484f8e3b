#include "tests/support/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "ir/diagnostics.h"

namespace hagane::testing {
namespace {

constexpr std::byte kCanary{0xa5};

}  // namespace

GuardedBuffer::GuardedBuffer(std::span<const std::byte> content, Guard guard) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t usable = (content.size() / page + 1) * page;
  void* start = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ir::ensure(start != MAP_FAILED, "cannot map a guarded buffer");
  mapping_ = {static_cast<std::byte*>(start), usable + 2 * page};
  const std::span<std::byte> inside = mapping_.subspan(page, usable);
  ir::ensure(mprotect(inside.data(), usable, PROT_READ | PROT_WRITE) == 0, "cannot open a guarded buffer");

  const size_t spare = usable - content.size();
  bytes_ = guard == Guard::Start ? inside.first(content.size()) : inside.last(content.size());
  canaries_ = guard == Guard::Start ? inside.last(spare) : inside.first(spare);
  std::ranges::copy(content, bytes_.begin());
  std::ranges::fill(canaries_, kCanary);
}

GuardedBuffer::~GuardedBuffer() { munmap(mapping_.data(), mapping_.size()); }

bool GuardedBuffer::canaries_alive() const { return std::ranges::count(canaries_, kCanary) == std::ssize(canaries_); }

}  // namespace hagane::testing
