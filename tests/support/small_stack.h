#pragma once

#include <pthread.h>

#include <functional>
#include <future>

#include "ir/diagnostics.h"

namespace hagane::testing {

/// Calls `action` on a thread with 512 KiB of stack, which a recursion over a few thousand nodes overflows.
inline void on_small_stack(const std::function<void()>& action) {
  std::packaged_task<void()> task(action);
  const auto run = [](void* started) -> void* {
    (*static_cast<std::packaged_task<void()>*>(started))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 512 << 10);
  pthread_t thread{};
  ir::ensure(pthread_create(&thread, &attributes, run, &task) == 0, "cannot start a thread");
  pthread_attr_destroy(&attributes);
  pthread_join(thread, nullptr);
  task.get_future().get();
}

}  // namespace hagane::testing
