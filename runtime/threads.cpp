#include <hagane/threads.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "ir/diagnostics.h"
#include "runtime/thread_pool.h"

namespace hagane {
namespace {

using runtime::kMaxThreads;

int usable_cpus() {
  cpu_set_t mask;
  if (sched_getaffinity(getpid(), sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMaxThreads);
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = usable_cpus();
  return count;
}

}  // namespace

void set_num_threads(int count, std::source_location where) {
  if (count < 1 || count > kMaxThreads) {
    ir::fail({"set_num_threads", where.file_name(), static_cast<int>(where.line())},
             "the count must be from 1 to {}, not {}", kMaxThreads, count);
  }
  thread_count().store(count, std::memory_order_relaxed);
}

int get_num_threads() { return thread_count().load(std::memory_order_relaxed); }

}  // namespace hagane
