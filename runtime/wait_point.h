#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace hagane::runtime {

/// Where threads wait for a condition on atomics. Waking a parked thread takes longer than most kernels run, so a
/// waiter spins first, then offers its CPU to others for a while, and only then parks.
///
/// The condition's atomics must be written and read with sequential consistency: then either `notify` sees the
/// sleeper, or the sleeper sees the change.
class WaitPoint {
 public:
  static constexpr std::chrono::microseconds kParkAfter{1000};

  template <class Condition>
  void wait_until(const Condition& holds, std::chrono::microseconds park_after = kParkAfter) {
    if (holds() || spin_until(holds, park_after)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, holds);
    --sleepers_;
  }

  /// Follows each change that may make a condition hold. With nobody parked it costs one load.
  void notify() {
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

 private:
  static constexpr std::chrono::microseconds kYieldAfter{30};
  static constexpr int kSpinsPerClockRead = 32;

  static void relax_cpu() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  template <class Condition>
  static bool spin_until(const Condition& holds, std::chrono::microseconds park_after) {
    const auto start = std::chrono::steady_clock::now();
    while (true) {
      for (int spin = 0; spin < kSpinsPerClockRead; ++spin) {
        relax_cpu();
        if (holds()) return true;
      }
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > park_after) return false;
      if (waited > kYieldAfter) std::this_thread::yield();
    }
  }

  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace hagane::runtime
