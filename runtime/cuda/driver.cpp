#include "runtime/cuda/driver.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "ir/diagnostics.h"

namespace hagane::runtime::cuda {
namespace {

constexpr ir::Origin kOrigin = {.op = "cuda"};

std::atomic<bool> is_started = false;  // or another thread is starting it
std::atomic<bool> is_forked = false;
std::atomic<bool> is_exiting = false;

std::string describe(const Driver& driver, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (driver.error_name.unchecked(result, &name) != kSuccess || driver.error_text.unchecked(result, &text) != kSuccess)
    return fmt::format("error {}", result);
  return fmt::format("{} ({})", text, name);
}

Driver start() {
  const Library library("NVIDIA's driver", "HAGANE_CUDA_DRIVER", {"libcuda.so.1"});
  Driver driver;
#define HAGANE_BIND(member, symbol, parameters) library.bind(driver.member.unchecked, #symbol);
  HAGANE_CUDA_DRIVER_FUNCTIONS(HAGANE_BIND)
#undef HAGANE_BIND
  driver.path = library.path();

  if (const Result result = driver.init.unchecked(0); result != kSuccess)
    ir::fail(kOrigin, "NVIDIA's driver does not start: {}", describe(driver, result));
  std::atexit([] { is_exiting = true; });  // it runs before the handlers that the driver has registered
  return driver;
}

/// Starting takes seconds, and the child of a fork in that time would wait for its end for ever.
Driver load() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { is_forked = is_started.load(); });
  is_started = true;
  try {
    return start();
  } catch (...) {
    is_started = false;
    throw;
  }
}

}  // namespace

const Driver& driver() {
  if (is_forked.load(std::memory_order_relaxed))
    ir::fail(kOrigin, "a process cannot use CUDA if it was forked from one that had; start it with exec or spawn");
  static const Driver& loaded = *new Driver(load());
  return loaded;
}

bool driver_is_alive() {
  return !is_forked.load(std::memory_order_relaxed) && !is_exiting.load(std::memory_order_relaxed);
}

void report_driver_error(const char* function, Result result) {
  ir::fail(kOrigin, "{} failed: {}", function, describe(driver(), result));
}

}  // namespace hagane::runtime::cuda
