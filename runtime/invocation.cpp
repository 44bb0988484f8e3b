#include "runtime/invocation.h"

#include "ir/external.h"
#include "runtime/program.h"

namespace hagane::runtime {

void Invocation::run(std::span<void* const> buffers, std::span<const int64_t> symbols) const {
  Sizes::List values;
  for (const ir::Expr& size : sizes) values.push_back(evaluate(size, symbols));
  if (callee->is_external())
    return call_external(callee->name, ir::ExternalMemory::Host, prepare_external(*callee, buffers, values, origin));
  bool flag = false;
  run_regions(
      buffers, &flag, [&](const Program& region, auto inputs, auto outputs) { region.run(inputs, outputs, values); },
      [](const void* byte) { return *static_cast<const uint8_t*>(byte) != 0; });
}

}  // namespace hagane::runtime
