#include "codegen/kernel_cache.h"

#include <algorithm>
#include <set>
#include <string>

namespace hagane::codegen {
namespace {

std::set<int> symbols_of(const ir::Kernel& kernel) {
  std::set<int> symbols;
  const auto collect = [&](const ir::Expr& expr) {
    ir::for_each_leaf(expr, [&](const ir::Atom& leaf) {
      if (leaf.kind == ir::Atom::Kind::Symbol) symbols.insert(leaf.id);
    });
  };
  for (const ir::Axis& axis : kernel.axes) collect(axis.extent);
  for (const ir::Instruction& instruction : kernel.body) collect(instruction.index);
  for (const ir::Store& store : kernel.stores) collect(store.index);
  std::ranges::for_each(kernel.callee_sizes, collect);
  return symbols;
}

}  // namespace

KernelKey kernel_key(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints) {
  // Taking the target apart makes a new field a compile error here, rather than a wrong hit.
  const auto& [vector_bytes, vector_registers, l1_bytes, l2_bytes, threads, bytes, int16, bfloat16] = target;
  const std::string text = fmt::format("{} {} {} {} {} {} {} {}", vector_bytes, vector_registers, l1_bytes, l2_bytes,
                                       threads, bytes, int16, bfloat16);
  return kernel_key_for(kernel, text, hints);
}

KernelKey kernel_key_for(const ir::Kernel& kernel, std::string_view target, std::span<const int64_t> hints) {
  std::string text = fmt::format("{}\n", target);
  // Hints steer the schedule, and a result's bits must not depend on what happened to be compiled before.
  for (const int symbol : symbols_of(kernel)) text += fmt::format("{}\n", hints[symbol]);
  text += ir::to_string(kernel, /*origins=*/false);
  return digest(text);
}

}  // namespace hagane::codegen
