#include "tests/cuda/stand_in/fiber.h"

#include <cstdlib>

// These are null unless the process runs under AddressSanitizer, which has to know what stack an exception unwinds.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
__attribute__((weak, visibility("default"))) void __sanitizer_start_switch_fiber(void** frames, const void* stack,
                                                                                 size_t bytes);
__attribute__((weak, visibility("default"))) void __sanitizer_finish_switch_fiber(void* frames, const void** old_stack,
                                                                                  size_t* old_bytes);
}
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

#if defined(__x86_64__)

// `swapcontext` makes a system call, which would take most of the time of a shuffle.
extern "C" void stand_in_switch_stacks(void** save, void* load);
asm(R"(
  .pushsection .text
  .hidden stand_in_switch_stacks
stand_in_switch_stacks:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  pop %rax
  jmp *%rax
  .popsection
)");

void Fiber::start_at(Context& context, std::span<std::byte> stack, void (*function)()) {
  constexpr int kSavedRegisters = 6;
  void** const top = reinterpret_cast<void**>(stack.data() + stack.size());
  top[-1] = nullptr;  // where the function would return to
  top[-2] = reinterpret_cast<void*>(function);
  context = top - 2 - kSavedRegisters;
}

void Fiber::swap(Context& from, Context& to) { stand_in_switch_stacks(&from, to); }

#else

void Fiber::start_at(Context& context, std::span<std::byte> stack, void (*function)()) {
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  context.uc_link = nullptr;
  makecontext(&context, function, 0);
}

void Fiber::swap(Context& from, Context& to) { swapcontext(&from, &to); }

#endif

void Fiber::prepare(std::span<std::byte> stack, void (*function)()) {
  own_ = {.stack = stack.data(), .stack_bytes = stack.size()};
  function_ = function;
  start_at(own_.context, stack, enter);
}

void Fiber::resume() {
  running_ = this;
  leave(caller_, own_, /*for_good=*/false);
}

void Fiber::yield() { leave(own_, caller_, /*for_good=*/false); }

void Fiber::enter() {
  Fiber& fiber = *running_;
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(nullptr, &fiber.caller_.stack, &fiber.caller_.stack_bytes);
  fiber.function_();
  leave(fiber.own_, fiber.caller_, /*for_good=*/true);
  std::abort();
}

void Fiber::leave(Side& from, Side& to, bool for_good) {
  if (__sanitizer_start_switch_fiber == nullptr) return swap(from.context, to.context);
  void* frames = nullptr;
  __sanitizer_start_switch_fiber(for_good ? nullptr : &frames, to.stack, to.stack_bytes);
  swap(from.context, to.context);
  __sanitizer_finish_switch_fiber(frames, &to.stack, &to.stack_bytes);
}

}  // namespace stand_in
