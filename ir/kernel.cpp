#include "ir/kernel.h"

#include <algorithm>

#include "ir/callee.h"

namespace hagane::ir {
namespace {

using Kind = Instruction::Kind;

void verify_index(const Kernel& kernel, const Expr& index, size_t position) {
  for_each_leaf(index, [&](const Atom& leaf) {
    if (leaf.kind != Atom::Kind::Variable) return;
    const auto id = static_cast<size_t>(leaf.id);
    const size_t check = id - Kernel::kMaxAxes;
    ensure(id < kernel.axes.size() || (check < position && kernel.body[check].kind == Kind::Check),
           "a kernel's index has an undefined variable");
    ensure(leaf.left == (id < kernel.axes.size() ? kernel.axes[id].extent : kernel.body[check].index),
           "a kernel's variable has the wrong extent");
  });
}

void verify_access(const Kernel& kernel, int buffer, DType dtype) {
  ensure(static_cast<size_t>(buffer) < kernel.buffers.size() && kernel.buffers[buffer] == dtype,
         "a kernel accesses a buffer that it lacks, or as another dtype");
}

}  // namespace

std::vector<Expr> Kernel::variables() const {
  std::vector<Expr> all(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) all[axis] = variable(static_cast<int>(axis));
  return all;
}

bool Kernel::fallible() const { return std::ranges::any_of(body, &Instruction::fallible); }

std::vector<int> operand_buffers(const Kernel& kernel) {
  std::vector<int> buffers(kernel.callee->operand_types().size());
  auto load = kernel.body.begin();
  for (int operand = 0; operand < std::ssize(buffers); ++operand) {
    const std::optional<int> result = kernel.callee->result_in_place_of(operand);
    buffers[operand] = result ? kernel.stores[*result].buffer : load++->buffer;
  }
  return buffers;
}

AxisSet inner_axes(const Kernel& kernel) {
  AxisSet set = 0;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) set |= AxisSet{kernel.axes[axis].inner} << axis;
  return set;
}

AxisSet outer_axes(const Kernel& kernel) {
  return (axis_bit(static_cast<int>(kernel.axes.size())) - 1) & ~inner_axes(kernel);
}

Dependence::Dependence(const Kernel& kernel) {
  for (const Instruction& instruction : kernel.body) {
    AxisSet varies = axes(instruction.index);
    int after = stage(instruction.index);
    for (const int operand : instruction.operands) {
      varies |= axes_[operand];
      after = std::max(after, stages_[operand]);
    }
    if (instruction.kind == Kind::Scan || instruction.kind == Kind::Sort)
      varies = outer_axes(kernel) | inner_axes(kernel);
    if (instruction.kind == Kind::Attend) varies = axes(instruction.index);
    axes_.push_back(instruction.reduces() ? outer_axes(kernel) : varies);
    stages_.push_back(instruction.reduces() ? after + 1 : after);
  }
}

AxisSet Dependence::axes(const Expr& index) const {
  AxisSet set = 0;
  for_each_leaf(index, [&](const Atom& leaf) {
    if (leaf.kind != Atom::Kind::Variable) return;
    set |= leaf.id < Kernel::kMaxAxes ? axis_bit(leaf.id) : axes_[leaf.id - Kernel::kMaxAxes];
  });
  return set;
}

int Dependence::stage(const Expr& index) const {
  int latest = 0;
  for (const int check : checks_in(index)) latest = std::max(latest, stages_[check]);
  return latest;
}

std::vector<int> checks_in(const Expr& index) {
  std::vector<int> checks;
  for_each_leaf(index, [&](const Atom& leaf) {
    if (leaf.kind == Atom::Kind::Variable && leaf.id >= Kernel::kMaxAxes) checks.push_back(leaf.id - Kernel::kMaxAxes);
  });
  return checks;
}

std::vector<Expr> all_indices(const Kernel& kernel) {
  std::vector<Expr> indices;
  const auto add = [&](const Expr& index) {
    if (indices.empty() || indices.back() != index) indices.push_back(index);
  };
  for (const Store& store : kernel.stores) add(store.index);
  for (const Instruction& instruction : kernel.body) {
    if (instruction.index.has_variables()) add(instruction.index);
  }
  return indices;
}

bool revisits_rows(const Kernel& kernel) {
  const Dependence dependence(kernel);
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    if (dependence.stage(position) > 0 && (dependence.axes(position) & inner_axes(kernel)) != 0) return true;
    if (dependence.stage(position) > 1) return true;
  }
  return std::ranges::any_of(kernel.stores, [&](const Store& store) {
    return dependence.stage(store.value) > 0 && (dependence.axes(store.index) & inner_axes(kernel)) != 0;
  });
}

void verify(const Kernel& kernel) {
  ensure(kernel.axes.size() < Kernel::kMaxAxes, "a kernel has too many axes");
  int dots = 0;
  for (size_t position = 0; position < kernel.body.size(); ++position) {
    const Instruction& instruction = kernel.body[position];
    std::vector<TensorType> operands;
    for (const int operand : instruction.operands) {
      ensure(static_cast<size_t>(operand) < position, "a kernel uses a value before it is defined");
      operands.push_back({kernel.body[operand].dtype, {}});
    }
    verify_index(kernel, instruction.index, position);
    if (instruction.kind == Kind::Load) verify_access(kernel, instruction.buffer, instruction.dtype);
    if (instruction.kind == Kind::Reduce) ensure(kernel.kind == Kernel::Kind::Reduction, "a reduction is out of place");
    if (instruction.kind == Kind::Scan) ensure(kernel.kind == Kernel::Kind::Scan, "a scan is out of place");
    if (instruction.kind == Kind::Sort) ensure(kernel.kind == Kernel::Kind::Sort, "a sort is out of place");
    if (instruction.kind == Kind::Attend) ensure(kernel.kind == Kernel::Kind::Attention, "attention is out of place");
    if (instruction.kind == Kind::Dot) ++dots;
    if (instruction.kind == Kind::Apply && info(instruction.op).attributes.empty()) {
      ensure(infer_types(instruction.op, operands, {}, instruction.origin).front().dtype == instruction.dtype,
             "a kernel's value has the wrong dtype");
    }
  }
  ensure(dots == (kernel.kind == Kernel::Kind::Contraction ? 1 : 0), "a dot product is out of place");
  ensure(kernel.kind != Kernel::Kind::Map || inner_axes(kernel) == 0, "a map has inner axes");
  for (const Store& store : kernel.stores) {
    ensure(static_cast<size_t>(store.value) < kernel.body.size(), "a kernel stores an undefined value");
    verify_index(kernel, store.index, kernel.body.size());
    verify_access(kernel, store.buffer, kernel.body[store.value].dtype);
  }
}

}  // namespace hagane::ir
