#pragma once

#include <cstddef>
#include <span>

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace stand_in {

/// A function that runs on a stack of its own, and can be left and come back to.
class Fiber {
 public:
  /// The next `resume` calls the function, which must not throw.
  void prepare(std::span<std::byte> stack, void (*function)());
  /// Runs the fiber until it yields or its function returns.
  void resume();
  /// For the fiber that is running.
  void yield();

 private:
#if defined(__x86_64__)
  using Context = void*;  // the stack pointer
#else
  using Context = ucontext_t;
#endif

  struct Side {
    Context context = {};
    const void* stack = nullptr;
    size_t stack_bytes = 0;
  };

  [[noreturn]] static void enter();
  static void start_at(Context& context, std::span<std::byte> stack, void (*function)());
  static void swap(Context& from, Context& to);
  static void leave(Side& from, Side& to, bool for_good);

  static inline Fiber* running_ = nullptr;

  Side own_;
  Side caller_;
  void (*function_)() = nullptr;
};

}  // namespace stand_in
