#include <algorithm>

#include "ir/loop.h"

namespace hagane::ir::loop {
namespace {

using Kind = Instruction::Kind;

template <class Range, class Show>
std::string joined(const Range& items, const Show& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

class Printer {
 public:
  explicit Printer(const Function& function) : function_(function), names_(function.instructions.size()) {}

  std::string print() && {
    int position = 0;
    const auto declare = [&](DType dtype) { return fmt::format("b{}: {}", position++, dtype); };
    text_ = fmt::format("function({}) tasks {}", joined(function_.buffers, declare), function_.tasks);
    if (function_.threads > 0) text_ += fmt::format(" of {} threads", function_.threads);
    if (function_.rounds != 1) text_ += fmt::format(", rounds {}", function_.rounds);
    text_ += fmt::format(", scratch {} bytes {{\n", function_.scratch_bytes);
    print_block(function_.body);
    return std::move(text_) + "}\n";
  }

 private:
  void print_block(const Block& block) {
    ++indent_;
    for (const int id : block) print_instruction(function_.instructions[id], names_[id]);
    --indent_;
  }

  void print_instruction(const Instruction& instruction, std::string& name) {
    name = leaf_name(instruction);
    if (!name.empty()) return;
    print_origin(instruction.origin);
    const auto operand = [&](int position) { return names_[instruction.operands[position]]; };
    switch (instruction.kind) {
      case Kind::Set: return line(fmt::format("local{} = {}", instruction.target, operand(0)));
      case Kind::Store:
        return line(fmt::format("store {} {} = {}{}", to_string(instruction.type), address(instruction),
                                operand(Instruction::kStored), condition(instruction)));
      case Kind::Update:
        return line(fmt::format("update {} {} {}= {}{}", to_string(instruction.type), address(instruction),
                                instruction.op, operand(Instruction::kStored), condition(instruction)));
      case Kind::Copy:
        return line(fmt::format("copy {} scratch[{}] = {}{}", to_string(instruction.type),
                                operand(Instruction::kStored), address(instruction), condition(instruction)));
      case Kind::Commit: return line("commit");
      case Kind::Await: return line(fmt::format("await all but {}", instruction.target));
      case Kind::Barrier: return line("barrier");
      case Kind::Prefetch: return line("prefetch " + address(instruction));
      case Kind::Fail:
        return line(
            fmt::format("fail check {} with {}, {} if {}", instruction.target, operand(1), operand(2), operand(0)));
      case Kind::Loop:
        name = fmt::format("i{}", loops_++);
        return print_nested(fmt::format("for {} < {}", name, operand(0)), instruction);
      case Kind::If: return print_nested("if " + operand(0), instruction);
      default:
        name = fmt::format("%{}", values_++);
        return line(fmt::format("{}: {} = {}", name, to_string(instruction.type), definition(instruction)));
    }
  }

  void print_nested(const std::string& head, const Instruction& instruction) {
    line(head + " {");
    print_block(instruction.body);
    if (!instruction.otherwise.empty()) {
      line("} else {");
      print_block(instruction.otherwise);
    }
    line("}");
  }

  void print_origin(const Origin& origin) {
    std::string comment(origin.op);
    if (!origin.file.empty()) comment += fmt::format("{}({})", comment.empty() ? "" : " ", place(origin));
    if (comment.empty() || comment == last_comment_) return;
    line("// " + one_line(comment));
    last_comment_ = std::move(comment);
  }

  /// Values without operands are spelled out where they are used.
  static std::string leaf_name(const Instruction& instruction) {
    switch (instruction.kind) {
      case Kind::Constant: return to_string(instruction.literal);
      case Kind::Ramp: return "lane";
      case Kind::Symbol: return fmt::format("s{}", instruction.target);
      case Kind::Task: return "task";
      case Kind::Thread: return "thread";
      case Kind::Round: return "round";
      default: return {};
    }
  }

  std::string definition(const Instruction& instruction) const {
    const std::string operands = joined(instruction.operands, [&](int id) { return names_[id]; });
    switch (instruction.kind) {
      case Kind::Splat: return "splat " + operands;
      case Kind::Shuffle:
        return fmt::format("shuffle {} [{}]", operands,
                           joined(instruction.picks, [](int pick) { return std::to_string(pick); }));
      case Kind::Cast: return "cast " + operands;
      case Kind::Bitcast: return "bitcast " + operands;
      case Kind::MultiplyAdd: return "multiply_add " + operands;
      case Kind::AddProducts: return fmt::format("add_products {} {}", instruction.literal.dtype(), operands);
      case Kind::Call: return fmt::format("call {}({})", instruction.callee, operands);
      case Kind::Exchange: return "exchange " + operands;
      case Kind::MultiplyMatrices: return fmt::format("multiply_matrices {} {}", instruction.literal.dtype(), operands);
      case Kind::LoadMatrices:
        return fmt::format("load_matrices{} {}", instruction.literal.bits() != 0 ? ".transposed" : "",
                           address(instruction));
      case Kind::Get: return fmt::format("local{}", instruction.target);
      case Kind::Load: return "load " + address(instruction) + condition(instruction);
      default: {
        const DType dtype = function_.instructions[instruction.operands.back()].type.dtype;
        const bool overrides_sign = instruction.is_unsigned && is_signed_integer(dtype);
        return fmt::format("{}{} {}", instruction.op, overrides_sign ? ".unsigned" : "", operands);
      }
    }
  }

  std::string address(const Instruction& access) const {
    std::string index = names_[access.operands[Instruction::kIndex]];
    if (access.offset != 0) index = (index == "0" ? "" : index + " + ") + std::to_string(access.offset);
    if (const std::string& stride = names_[access.operands[Instruction::kStride]]; stride != "1") {
      index += " step " + stride;
    }
    if (access.target == Instruction::kScratch) return fmt::format("scratch[{}]", index);
    return fmt::format("b{}[{}]", access.target, index);
  }

  std::string condition(const Instruction& access) const {
    const std::string& mask = names_[access.operands[Instruction::kMask]];
    return mask == "true" ? "" : " if " + mask;
  }

  void line(const std::string& content) { text_ += fmt::format("{:{}}{}\n", "", 2 * indent_, content); }

  const Function& function_;
  std::vector<std::string> names_;
  std::string text_;
  std::string last_comment_;
  int indent_ = 0;
  int values_ = 0;
  int loops_ = 0;
};

}  // namespace

std::string to_string(const Function& function) { return Printer(function).print(); }

}  // namespace hagane::ir::loop
