#pragma once

#include <cstddef>
#include <span>

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace stand_in {

/// Where a flow of control goes on when it is switched to.
class Fiber {
 public:
  /// The function must not return.
  void prepare(std::span<std::byte> stack, void (*function)());
  /// This is the one that is running.
  void switch_to(Fiber& next);

 private:
#if defined(__x86_64__)
  void* stack_pointer_ = nullptr;
#else
  ucontext_t context_;
#endif
};

}  // namespace stand_in
