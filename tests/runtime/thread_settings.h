#pragma once

#include <hagane/threads.h>

#include "runtime/thread_pool.h"

namespace hagane::runtime {

/// Sets the thread count, and perhaps a host to borrow threads from, until the end of the scope.
class ThreadSettings {
 public:
  explicit ThreadSettings(int count, HostParallelFor host = nullptr) {
    set_num_threads(count);
    borrow_threads(host);
  }

  ~ThreadSettings() {
    set_num_threads(previous_count_);
    borrow_threads(nullptr);
  }

 private:
  int previous_count_ = get_num_threads();
};

}  // namespace hagane::runtime
