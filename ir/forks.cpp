#include "ir/forks.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace hagane::ir {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kForkWaits = 1U << 30;
constexpr uint32_t kForkRuns = 1U << 31;

/// The number of threads within sections, and those two flags.
constinit std::atomic<uint32_t> gate = 0;

constinit thread_local int depth = 0;
constinit thread_local bool holds_gate = false;

void pause() { std::this_thread::sleep_for(100us); }

std::chrono::milliseconds patience_of(Section section) {
  if (section == Section::Shared) return 0ms;
  return section == Section::Short ? 1ms : 10s;
}

void enter_beside_a_fork(Section section) {
  const auto deadline = std::chrono::steady_clock::now() + patience_of(section);
  while (true) {
    const uint32_t barred_by = std::chrono::steady_clock::now() < deadline ? kForkWaits : kForkRuns;
    uint32_t seen = gate.load(std::memory_order_relaxed);
    if ((seen & barred_by) != 0) {
      pause();
    } else if (gate.compare_exchange_weak(seen, seen + 1, std::memory_order_acquire)) {
      return;
    }
  }
}

void before_fork() {
  holds_gate = depth++ == 0;  // the handlers of other libraries may use this one
  if (!holds_gate) return;
  while ((gate.fetch_or(kForkWaits) & kForkWaits) != 0) pause();
  for (uint32_t empty = kForkWaits; !gate.compare_exchange_strong(empty, kForkWaits | kForkRuns); empty = kForkWaits)
    pause();
}

void in_parent() {
  --depth;
  if (holds_gate) gate.fetch_and(~(kForkWaits | kForkRuns));
}

void in_child() { gate = --depth > 0 ? 1 : 0; }

[[maybe_unused]] const int registered_at_load = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

void begin_section(Section section) {
  if (depth++ > 0 || (gate.fetch_add(1, std::memory_order_acquire) & kForkWaits) == 0) return;
  gate.fetch_sub(1, std::memory_order_relaxed);
  enter_beside_a_fork(section);
}

void end_section() {
  if (--depth == 0) gate.fetch_sub(1, std::memory_order_release);
}

}  // namespace hagane::ir
