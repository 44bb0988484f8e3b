#include <hagane/threads.h>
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

std::atomic<int> thread_count = 0;  // until first use, so that `main` may still narrow the affinity mask
std::atomic<bool> is_chosen = false;

}  // namespace

void set_num_threads(int count, std::source_location where) {
  if (count < 1 || count > kMaxThreads) {
    ir::fail({"set_num_threads", where.file_name(), static_cast<int>(where.line())},
             "the count must be from 1 to {}, not {}", kMaxThreads, count);
  }
  is_chosen = true;
  thread_count = count;
}

void runtime::share_cpus_with(int processes) {
  if (!is_chosen) thread_count = std::max(usable_cpus() / processes, 1);
}

int get_num_threads() {
  if (int unset = 0; thread_count == unset) thread_count.compare_exchange_strong(unset, usable_cpus());
  return thread_count;
}

}  // namespace hagane
