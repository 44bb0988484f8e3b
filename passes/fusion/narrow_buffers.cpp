#include "passes/fusion/narrow_buffers.h"

#include <algorithm>

#include "passes/fusion/kernel_builder.h"

namespace hagane::passes {
namespace {

using ir::Instruction;
using ir::Kernel;

/// Whether the wide value is sure to be one that `narrow` has too.
bool fits(const Kernel& kernel, int position, DType narrow) {
  const Instruction& value = kernel.body[position];
  if (value.kind == Instruction::Kind::Constant) return value.literal.cast(narrow).cast(value.dtype) == value.literal;
  return value.kind == Instruction::Kind::Apply && value.op == ir::Op::Cast &&
         kernel.body[value.operands[0]].dtype == narrow;
}

/// Buffers that are written over each other must keep one dtype. The first of them speaks for all.
std::vector<int> find_firsts(const KernelGraph& graph) {
  std::vector<int> firsts;
  for (const Buffer& buffer : graph.buffers)
    firsts.push_back(buffer.base >= 0 ? firsts.at(buffer.base) : static_cast<int>(firsts.size()));
  return firsts;
}

std::vector<bool> find_narrow(const KernelGraph& graph, DType narrow) {
  const std::vector<int> firsts = find_firsts(graph);
  std::vector<bool> widened(graph.buffers.size());
  std::vector<bool> refused(graph.buffers.size());
  for (int id = 0; id < std::ssize(graph.buffers); ++id) {
    const Buffer& buffer = graph.buffers[id];
    if (buffer.dtype != (is_floating_point(narrow) ? DType::Float32 : DType::Int32) || buffer.input >= 0 ||
        buffer.escapes())
      refused[firsts[id]] = true;
  }
  for (const FusedKernel& fused : graph.kernels) {
    for (const int buffer : fused.kernel.callee ? graph.reads(fused.kernel) : std::vector<int>())
      refused[firsts[buffer]] = true;
    for (const ir::Store& store : fused.kernel.stores) {
      const int first = firsts[store.buffer];
      if (store.combiner || fused.kernel.callee || !fits(fused.kernel, store.value, narrow)) refused[first] = true;
      if (fused.kernel.body[store.value].kind != Instruction::Kind::Constant) widened[first] = true;
    }
  }
  std::vector<bool> found(graph.buffers.size());
  for (int id = 0; id < std::ssize(found); ++id) found[id] = widened[firsts[id]] && !refused[firsts[id]];
  return found;
}

Kernel with_narrow(const Kernel& kernel, const std::vector<bool>& chosen, DType narrow) {
  KernelBuilder builder(kernel.kind, kernel.axes);
  KernelCopier copier(kernel, kernel.variables(), builder);
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    const Instruction& load = kernel.body[position];
    if (load.kind != Instruction::Kind::Load || !chosen[load.buffer]) continue;
    const int loaded = builder.load(load.buffer, narrow, copier.index(load.index));
    copier.replace(position, builder.cast(loaded, load.dtype, load.origin));
  }
  copier.checks();
  for (const ir::Store& store : kernel.stores) {
    if (!chosen[store.buffer]) {
      copier.store(store);
      continue;
    }
    const Instruction& wide = kernel.body[store.value];
    const int value =
        wide.operands.empty() ? builder.constant(wide.literal.cast(narrow)) : copier.value(wide.operands[0]);
    builder.store({store.buffer, copier.index(store.index), value});
  }
  return std::move(builder).finish();
}

}  // namespace

void narrow_buffers(KernelGraph& graph) {
  for (const DType narrow : {DType::Float16, DType::BFloat16, DType::UInt8, DType::Int8}) {
    const std::vector<bool> chosen = find_narrow(graph, narrow);
    const auto is_chosen = [&](const auto& access) { return access.buffer >= 0 && chosen[access.buffer]; };
    for (FusedKernel& fused : graph.kernels) {
      if (std::ranges::any_of(fused.kernel.body, is_chosen) || std::ranges::any_of(fused.kernel.stores, is_chosen))
        fused.kernel = with_narrow(fused.kernel, chosen, narrow);
    }
    for (size_t id = 0; id < chosen.size(); ++id) {
      if (chosen[id]) graph.buffers[id].dtype = narrow;
    }
  }
}

}  // namespace hagane::passes
