#include <hagane/threads.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "ir/diagnostics.h"
#include "runtime/cpu_quota.h"
#include "runtime/thread_pool.h"

namespace hagane {
namespace {

using runtime::kMaxThreads;

int usable_cpus() {
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(getpid(), sizeof(mask), &mask) == 0;
  const int cpus = has_mask ? CPU_COUNT(&mask) : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(std::min(cpus, runtime::cpu_quota().value_or(cpus)), 1, kMaxThreads);
}

std::atomic<int> chosen_count = 0;
std::atomic<int> sharers = 1;
/// It is 0 until first use, so that `main`, or a forked child, may still narrow its affinity mask.
std::atomic<int> found_count = 0;

[[maybe_unused]] const int registered_at_load = pthread_atfork(nullptr, nullptr, [] { found_count = 0; });

int find_count() { return found_count = std::max(usable_cpus() / sharers, 1); }

}  // namespace

void set_num_threads(int count, std::source_location where) {
  if (count < 1 || count > kMaxThreads) {
    ir::fail({"set_num_threads", where.file_name(), static_cast<int>(where.line())},
             "the count must be from 1 to {}, not {}", kMaxThreads, count);
  }
  runtime::choose_thread_count(count);
}

void runtime::choose_thread_count(int count) { chosen_count = count; }

void runtime::share_cpus_with(int processes) {
  sharers = processes;
  find_count();
}

int get_num_threads() {
  if (const int chosen = chosen_count; chosen > 0) return chosen;
  const int found = found_count;
  return found > 0 ? found : find_count();
}

}  // namespace hagane
