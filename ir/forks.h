// A forked child has only the thread that forked, so it could never finish what another was in the middle of, nor take
// a lock that another held. So `fork` waits until no other thread is within a section that says so.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

namespace hagane::ir {

/// How a section starts while a fork waits for others. Were they all let in, the fork might wait for ever; were none,
/// so might a section that the fork is waiting for.
enum class Section : uint8_t {
  Long,    // it lets the fork go first
  Short,   // it stands back for a moment
  Shared,  // it is a part of another thread's section, and starts at once
};

/// Sections nest. A thread that forks from within one waits for nobody, and its child may only `exec`.
void begin_section(Section section);
void end_section();

/// A section for as long as it lives.
class ForkDelay {
 public:
  explicit ForkDelay(Section section) { begin_section(section); }
  ~ForkDelay() { end_section(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

/// A mutex that a child finds unlocked, with what it guards in order.
template <Section kSection = Section::Short>
class ForkSafeMutex {
 public:
  void lock() {
    begin_section(kSection);
    mutex_.lock();
  }

  void unlock() {
    mutex_.unlock();
    end_section();
  }

 private:
  std::mutex mutex_;
};

/// The process's one T. It is never destroyed, so the destructors of statics may use it. A static of a function would
/// not do, since a child forked while that is being made waits for it for ever.
template <class T>
T& process_wide() {
  static constinit std::atomic<T*> only = nullptr;
  T* known = only.load(std::memory_order_acquire);
  if (known != nullptr) [[likely]]
    return *known;
  auto fresh = std::make_unique<T>();
  return only.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

}  // namespace hagane::ir
