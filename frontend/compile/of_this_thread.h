#pragma once

#include <pthread.h>

#include <utility>

#include "ir/forks.h"

namespace hagane::detail {

/// This thread's one T, which goes when the thread does. Unlike a `thread_local`, it is still there for the destructors
/// of statics and of other thread-locals, which may call compiled functions.
template <class T>
T& of_this_thread() {
  static constinit thread_local T* own = nullptr;
  if (own != nullptr) [[likely]]
    return *own;

  struct Key {
    Key() {
      is_made = pthread_key_create(&key, [](void* /*value*/) { delete std::exchange(own, nullptr); }) == 0;
    }
    ~Key() {
      if (is_made) pthread_key_delete(key);
    }
    Key(const Key&) = delete;
    Key& operator=(const Key&) = delete;

    pthread_key_t key = {};
    bool is_made = false;
  };
  const Key& cleanup = ir::process_wide<Key>();
  own = new T;
  if (cleanup.is_made) pthread_setspecific(cleanup.key, own);
  return *own;
}

}  // namespace hagane::detail
