#include "tests/cuda/stand_in/fiber.h"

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

void Fiber::prepare(std::span<std::byte> stack, void (*function)()) {
  constexpr int kSavedRegisters = 6;
  void** const top = reinterpret_cast<void**>(stack.data() + stack.size());
  top[-1] = nullptr;  // where the function would return to
  top[-2] = reinterpret_cast<void*>(function);
  stack_pointer_ = top - 2 - kSavedRegisters;
}

void Fiber::switch_to(Fiber& next) { stand_in_switch_stacks(&stack_pointer_, next.stack_pointer_); }

#else

void Fiber::prepare(std::span<std::byte> stack, void (*function)()) {
  getcontext(&context_);
  context_.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  context_.uc_link = nullptr;
  makecontext(&context_, function, 0);
}

void Fiber::switch_to(Fiber& next) { swapcontext(&context_, &next.context_); }

#endif

}  // namespace stand_in
