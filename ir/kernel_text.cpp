#include <array>

#include "ir/kernel.h"
#include "ir/loop.h"
#include "ir/text.h"

namespace hagane::ir {
namespace {

std::string definition(const Instruction& instruction, int position) {
  std::string operands;
  for (const int operand : instruction.operands)
    operands += fmt::format("{}%{}", operands.empty() ? "" : ", ", operand);
  switch (instruction.kind) {
    case Instruction::Kind::Constant: return to_string(instruction.literal);
    case Instruction::Kind::Index: return to_string(instruction.index);
    case Instruction::Kind::Load: return fmt::format("b{}[{}]", instruction.buffer, instruction.index);
    case Instruction::Kind::Dot: return fmt::format("dot({})", operands);
    case Instruction::Kind::Sort: return fmt::format("sort({}, first {})", operands, instruction.index);
    case Instruction::Kind::Attend:
      return fmt::format("{}({}{}).{}[{}]", instruction.op, operands, instruction.causal ? ", causal" : "",
                         instruction.literal, instruction.index);
    case Instruction::Kind::Check:
      return fmt::format("check({}{}) as i{} < {}", operands, instruction.wrap ? ", wrap" : "",
                         Kernel::checked_id(position), instruction.index);
    default:
      if (instruction.index != 0) operands += fmt::format(" at {}", instruction.index);
      return fmt::format("{}({})", instruction.op, operands);
  }
}

std::string domain(const Kernel& kernel, bool inner) {
  std::string text;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    if (kernel.axes[axis].inner != inner) continue;
    text += fmt::format("{} i{} < {}",
                        !text.empty() ? ","
                        : inner       ? " along"
                                      : " over",
                        axis, kernel.axes[axis].extent);
  }
  return text;
}

}  // namespace

std::string to_string(const Kernel& kernel, bool origins) {
  constexpr std::array kKinds = {"map", "reduction", "contraction", "scatter", "scan", "sort", "attention", "call"};
  std::string text = kKinds.at(static_cast<size_t>(kernel.kind)) + domain(kernel, false) + domain(kernel, true) +
                     (kernel.serial ? ", serial {\n" : " {\n");
  for (size_t position = 0; position < kernel.body.size(); ++position) {
    const Instruction& instruction = kernel.body[position];
    const std::string line =
        fmt::format("  %{}: {} = {}", position, instruction.dtype, definition(instruction, static_cast<int>(position)));
    const bool traced = origins && !instruction.origin.file.empty();
    text += traced
                ? loop::one_line(fmt::format("{:<60}  # {} {}", line, instruction.origin.op, place(instruction.origin)))
                : line;
    text += '\n';
  }
  for (const Store& store : kernel.stores) {
    const std::string_view combiner = !store.combiner             ? ""
                                      : store.combiner == Op::Add ? "+"
                                                                  : to_string(*store.combiner);
    text += fmt::format("  b{}[{}] {}= %{}\n", store.buffer, store.index, combiner, store.value);
  }
  if (!kernel.callee) return text + "}\n";
  return text + fmt::format("}} at {} of {}\n", to_string(kernel.callee_sizes), to_string(*kernel.callee, origins));
}

}  // namespace hagane::ir
