#include <algorithm>
#include <bit>

#include "ir/loop.h"

namespace hagane::ir::loop {
namespace {

using Kind = Instruction::Kind;
using Types = std::vector<Type>;

constexpr Type kIndexType{DType::Int64, 1};

bool is_machine_float(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64; }

bool is_machine_cast(DType from, DType to, bool on_gpu) {
  if (from == to || to == DType::Bool) return false;
  if (!on_gpu && (from == DType::BFloat16 || to == DType::BFloat16)) return false;
  return (!is_half(from) || to == DType::Float32) && (!is_half(to) || from == DType::Float32);
}

int bytes_of(Type type) { return type.lanes * element_size(type.dtype); }

bool is_valid_apply(const Instruction& apply, const Types& operands) {
  if (operands.empty() || std::ssize(operands) != info(apply.op).operands) return false;
  const Type type = operands.back();
  const Type mask{DType::Bool, type.lanes};
  if (!is_machine_operation(apply.op, type.dtype)) return false;
  if (apply.op == Op::Select) return apply.type == type && operands == Types{mask, type, type};
  const bool compares = apply.op == Op::Eq || apply.op == Op::Ne || apply.op == Op::Lt || apply.op == Op::Le;
  return apply.type == (compares ? mask : type) && operands.front() == type;
}

bool is_valid_shuffle(const Instruction& shuffle, const Types& operands) {
  if (operands.size() != 2 || operands[0] != operands[1]) return false;
  const auto in_range = [&](int pick) { return pick >= 0 && pick < 2 * operands[0].lanes; };
  return shuffle.type == Type{operands[0].dtype, static_cast<int>(shuffle.picks.size())} &&
         std::ranges::all_of(shuffle.picks, in_range);
}

bool is_valid_sum_of_products(const Instruction& sum, const Types& operands) {
  const DType elements = sum.literal.dtype();
  const Type words{DType::Int32, sum.type.lanes};
  const bool fits = elements == DType::BFloat16
                        ? sum.type.dtype == DType::Float32
                        : sum.type == words && (elements == DType::UInt8 || elements == DType::Int16);
  return fits && operands == Types{words, words, sum.type};
}

class Verifier {
 public:
  explicit Verifier(const Function& function)
      : function_(function), known_(function.instructions.size()), placed_(function.instructions.size()) {}

  void verify_block(const Block& block) {
    for (const int id : block) verify_instruction(id);
    for (const int id : block) known_[id] = false;
  }

 private:
  void verify_instruction(int id) {
    ensure(id >= 0 && id < std::ssize(placed_) && !placed_[id], "a block lists a missing or repeated instruction");
    placed_[id] = true;
    const Instruction& instruction = function_.instructions[id];
    Types operands;
    for (const int operand : instruction.operands) {
      ensure(operand >= 0 && operand < std::ssize(known_) && known_[operand], "a value is used where it is not known");
      operands.push_back(function_.instructions[operand].type);
    }
    ensure(std::has_single_bit(static_cast<unsigned>(instruction.type.lanes)), "lanes are not a power of two");
    if (!is_well_typed(instruction, operands)) {
      std::string types;
      for (const Type type : operands) types += " " + to_string(type);
      internal_error(fmt::format("loop instruction {} (kind {}, op {}) of type {} cannot take{}", id,
                                 static_cast<int>(instruction.kind), instruction.op, to_string(instruction.type),
                                 types));
    }
    known_[id] = instruction.kind == Kind::Loop;
    verify_block(instruction.body);
    verify_block(instruction.otherwise);
    known_[id] = !instruction.has_effect();
  }

  bool is_well_typed(const Instruction& instruction, const Types& operands) const {
    const Type type = instruction.type;
    const Type first = operands.empty() ? Type{} : operands.front();
    const bool on_gpu = function_.threads > 0;
    const bool is_conversion = operands.size() == 1 && first.lanes == type.lanes;
    switch (instruction.kind) {
      case Kind::Constant: return operands.empty() && instruction.literal.dtype() == type.dtype;
      case Kind::Ramp: return operands.empty() && type.lanes > 1;
      case Kind::Symbol:
      case Kind::Task: return operands.empty() && type == kIndexType && instruction.target >= 0;
      case Kind::Splat: return operands == Types{{type.dtype, 1}} && type.lanes > 1;
      case Kind::Shuffle: return is_valid_shuffle(instruction, operands);
      case Kind::Apply: return is_valid_apply(instruction, operands);
      case Kind::Cast: return is_conversion && is_machine_cast(first.dtype, type.dtype, on_gpu);
      case Kind::Bitcast:
        return operands.size() == 1 && bytes_of(first) == bytes_of(type) && first.dtype != DType::Bool &&
               type.dtype != DType::Bool;
      case Kind::MultiplyAdd: return is_machine_float(type.dtype) && operands == Types(3, type);
      case Kind::AddProducts: return !on_gpu && is_valid_sum_of_products(instruction, operands);
      case Kind::Call: return is_machine_float(type.dtype) && operands == Types(operands.size(), type);
      case Kind::Get: return names_local(instruction) && operands.empty();
      case Kind::Set: return names_local(instruction) && operands == Types{type};
      case Kind::Load:
      case Kind::Store:
      case Kind::Prefetch: return is_valid_access(instruction, operands);
      case Kind::Loop: return type == kIndexType && operands == Types{kIndexType};
      case Kind::If: return operands.size() == 1 && first.dtype == DType::Bool;
      case Kind::Fail:
        return operands == Types{{DType::Bool, first.lanes}, {DType::Int64, first.lanes}, {DType::Int64, first.lanes}};
      default: return on_gpu && is_valid_on_gpu(instruction, operands);
    }
  }

  bool is_valid_on_gpu(const Instruction& instruction, const Types& operands) const {
    const Type type = instruction.type;
    switch (instruction.kind) {
      case Kind::Exchange: return operands == Types{type, kIndexType};
      case Kind::LoadMatrices: return instruction.target == Instruction::kScratch && type.lanes <= 4;
      case Kind::MultiplyMatrices: return operands == Types{{DType::Int32, 4}, {DType::Int32, 2}, {DType::Float32, 4}};
      case Kind::Update: return is_valid_access(instruction, operands) && element_size(type.dtype) > 1;
      case Kind::Copy:
        return instruction.aligned && bytes_of(type) >= 4 && bytes_of(type) <= kWidestAccess &&
               operands == Types{kIndexType, kIndexType, {DType::Bool, 1}, kIndexType};
      default: return operands.empty();
    }
  }

  bool names_local(const Instruction& instruction) const {
    return instruction.target >= 0 && instruction.target < std::ssize(function_.locals) &&
           function_.locals[instruction.target] == instruction.type;
  }

  bool is_valid_access(const Instruction& access, const Types& operands) const {
    const bool stores = access.kind == Kind::Store || access.kind == Kind::Update;
    if (operands.size() != (stores ? 4U : 3U) || (stores && operands[Instruction::kStored] != access.type))
      return false;
    if (access.kind == Kind::Prefetch && access.type.lanes != 1) return false;
    const auto fits = [&](Type type, DType dtype) {
      return type.dtype == dtype && (type.lanes == 1 || type.lanes == access.type.lanes);
    };
    const bool names_buffer = access.target >= 0 && access.target < std::ssize(function_.buffers) &&
                              function_.buffers[access.target] == access.type.dtype;
    return (names_buffer || access.target == Instruction::kScratch) &&
           fits(operands[Instruction::kIndex], DType::Int64) && operands[Instruction::kStride] == kIndexType &&
           fits(operands[Instruction::kMask], DType::Bool);
  }

  const Function& function_;
  std::vector<bool> known_;
  std::vector<bool> placed_;
};

}  // namespace

void verify(const Function& function) {
  for (const Expr& size : {function.tasks, function.scratch_bytes, function.rounds}) {
    for_each_leaf(size, [](const Atom& leaf) {
      ensure(leaf.kind == Atom::Kind::Symbol, "the size of a launch depends on a variable");
    });
  }
  Verifier(function).verify_block(function.body);
}

}  // namespace hagane::ir::loop
