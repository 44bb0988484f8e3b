#include "runtime/step.h"

#include <algorithm>

namespace hagane::runtime {

void Band::run(void* const* buffers, const int64_t* symbols, int64_t task, void* scratch) const {
  const std::span given(symbols, first_symbol);
  std::byte* const rest = static_cast<std::byte*>(scratch) + evaluate(shared_bytes, given);
  const std::span all(reinterpret_cast<int64_t*>(rest), given.size() + 2);
  std::ranges::copy(given, all.begin());
  const int64_t count = evaluate(strands, given);
  all[first_symbol] = task / count;
  for (int64_t block = evaluate(blocks, given) - 1 - task % count; block >= 0; block -= count) {
    all[first_symbol + 1] = block;
    for (const Part& part : parts) {
      Status never_set;
      const int64_t tasks = evaluate(part.tasks, all);
      for (int64_t i = 0; i < tasks; ++i)
        part.function(buffers + part.first_buffer, all.data(), i, rest + symbol_bytes(first_symbol), &never_set);
    }
  }
}

void Bundle::run(KernelFunction function, void* const* buffers, int64_t task, void* scratch) const {
  const Member& member = *std::prev(std::ranges::upper_bound(members, task, {}, &Member::first_task));
  Status never_set;
  function(buffers + member.first_buffer, member.symbols.data(), task - member.first_task, scratch, &never_set);
}

void report_failure(const Step& step, const Status& status) {
  const auto check = std::ranges::find(step.checks, status.check, &Check::id);
  ir::ensure(check != step.checks.end(), "a kernel failed a check that it does not have");
  if (check->kind == Check::Kind::Division) ir::fail(check->origin, "integer division by zero");
  try {
    ir::fail(check->origin, "index {} is out of range for size {}", status.value, status.bound);
  } catch (const Error& error) {
    throw IndexFailure(error.what());
  }
}

}  // namespace hagane::runtime
