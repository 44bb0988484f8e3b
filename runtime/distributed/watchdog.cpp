#include "runtime/distributed/watchdog.h"

#include <fmt/format.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace hagane::runtime::distributed {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPeriod(100);

std::atomic<double> seconds_allowed = 600;

struct Wait {
  std::string what;
  std::function<bool()> has_ended;
  Clock::time_point start = Clock::now();
};

struct Waits {
  std::mutex mutex;
  std::vector<Wait> all;  // the thread runs while there are any
};

Waits& waits() {
  static auto& waits = *new Waits;  // the thread may outlive `main`
  return waits;
}

bool is_over(const Wait& wait) {
  try {
    if (wait.has_ended()) return true;
  } catch (const std::exception& error) {
    abort_rank(fmt::format("{}, while a rank was waiting {}", error.what(), wait.what));
  }
  if (std::chrono::duration<double>(Clock::now() - wait.start).count() <= timeout()) return false;
  abort_rank(fmt::format("a rank has waited {} s {}; another has died or hangs", timeout(), wait.what));
}

void patrol() {
  while (true) {
    std::this_thread::sleep_for(kPeriod);
    const std::scoped_lock lock(waits().mutex);
    std::erase_if(waits().all, is_over);
    if (waits().all.empty()) return;
  }
}

}  // namespace

double timeout() { return seconds_allowed; }

void set_timeout(double seconds) { seconds_allowed = seconds; }

void watch(std::string what, std::function<bool()> has_ended) {
  const std::scoped_lock lock(waits().mutex);
  if (waits().all.empty()) std::thread(patrol).detach();
  waits().all.push_back({std::move(what), std::move(has_ended)});
}

void run_watched(std::string what, const std::function<void()>& action) {
  const auto running = std::make_shared<bool>();
  watch(std::move(what), [weak = std::weak_ptr(running)] { return weak.expired(); });
  action();
}

void abort_rank(const std::string& message) {
  static_cast<void>(std::fprintf(stderr, "hagane: %s\n", message.c_str()));
  static_cast<void>(std::fflush(stdout));
  std::_Exit(EXIT_FAILURE);
}

}  // namespace hagane::runtime::distributed
