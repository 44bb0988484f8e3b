#include "codegen/cuda/spelling.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace hagane::codegen::cuda {
namespace {

using ir::Op;
using Kind = ir::loop::Instruction::Kind;
using Level = Code::Level;

std::string_view unsigned_name(DType dtype) {
  switch (element_size(dtype)) {
    case 1: return "u8";
    case 2: return "u16";
    case 4: return "u32";
    default: return "u64";
  }
}

Code call(std::string_view name, std::span<const Code> arguments, DType dtype) {
  std::string list;
  for (const Code& argument : arguments) list += (list.empty() ? "" : ", ") + argument.text;
  return {fmt::format("{}({})", name, list), dtype};
}

Code call(std::string_view name, const Code& argument, DType dtype) { return call(name, {&argument, 1}, dtype); }

Code call_math(std::string_view name, std::span<const Code> arguments, DType dtype) {
  return call(fmt::format("{}{}", name, dtype == DType::Float32 ? "f" : ""), arguments, dtype);
}

struct Infix {
  std::string_view sign;
  Level level;
};

Infix infix_of(Op op, bool on_bools) {
  switch (op) {
    case Op::Add: return {"+", Level::Sum};
    case Op::Sub: return {"-", Level::Sum};
    case Op::Mul: return {"*", Level::Product};
    case Op::Div: return {"/", Level::Product};
    case Op::Rem: return {"%", Level::Product};
    case Op::Eq: return {"==", Level::Comparison};
    case Op::Ne: return {"!=", Level::Comparison};
    case Op::Lt: return {"<", Level::Comparison};
    case Op::Le: return {"<=", Level::Comparison};
    case Op::And: return {on_bools ? "&&" : "&", Level::Loose};
    case Op::Or: return {on_bools ? "||" : "|", Level::Loose};
    case Op::Xor: return {on_bools ? "!=" : "^", Level::Loose};
    case Op::Shl: return {"<<", Level::Loose};
    case Op::Shr: return {">>", Level::Loose};
    default: ir::internal_error("an op has no spelling in CUDA C");
  }
}

Code infix(Op op, const Code& a, const Code& b, DType dtype) {
  const auto [sign, level] = infix_of(op, a.dtype == DType::Bool);
  const bool joins_tests = dtype == DType::Bool && (op == Op::And || op == Op::Or);
  const Level left = joins_tests             ? Level::Comparison
                     : level == Level::Loose ? Level::Atom
                                             : std::min(level, Level::Sum);
  const Level right = level == Level::Product ? Level::Atom : level == Level::Sum ? Level::Product : left;
  return {fmt::format("{} {} {}", a.within(left), sign, b.within(right)), dtype, level};
}

/// The same bits as an unsigned number, of no fewer than 32.
Code as_unsigned(const Code& x, DType dtype) {
  const Code bits = call(unsigned_name(dtype), x, dtype);
  return element_size(dtype) < 4 ? call("u32", bits, dtype) : bits;
}

Code on_floats(Op op, std::span<const Code> operands, DType dtype) {
  switch (op) {
    case Op::Neg: return {"-" + operands[0].within(Level::Atom), dtype, Level::Product};
    case Op::Abs: return call_math("fabs", operands, dtype);
    case Op::Round: return call_math("rint", operands, dtype);
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Sqrt:
    case Op::Copysign: return call_math(to_string(op), operands, dtype);
    default: return infix(op, operands[0], operands[1], dtype);
  }
}

/// In C, signed integers must not wrap, and short ones turn into int.
Code on_integers(Op op, bool is_unsigned, const Code& a, const Code& b, DType dtype, bool exact) {
  const DType common = element_size(a.dtype) > element_size(b.dtype) ? a.dtype : b.dtype;
  const DType wide = element_size(dtype) > element_size(common) ? dtype : common;
  const bool natural = a.natural && b.natural;
  if (op == Op::Not) return call(type_name(dtype), Code{"~" + a.within(Level::Atom)}, dtype);
  if (op == Op::Abs) return call("magnitude", convert(a, dtype), dtype);
  if (op == Op::Neg) return on_integers(Op::Sub, false, {"0", dtype}, b, dtype, false);
  if (op == Op::Minimum || op == Op::Maximum) {
    const std::string_view type = is_unsigned && !natural ? unsigned_name(wide) : type_name(wide);
    const Code extreme = call(fmt::format("{}<{}>", op, type), std::array{a, b}, wide);
    return type == type_name(dtype) ? extreme : call(type_name(dtype), extreme, dtype);
  }

  const bool may_wrap = (op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Shl) && !exact;
  const bool divides = op == Op::Div || op == Op::Rem;
  if (may_wrap || (is_unsigned && (divides || !natural))) {
    const Code result = infix(op, as_unsigned(a, wide), as_unsigned(b, wide), dtype);
    return dtype == DType::Bool ? result : call(type_name(dtype), result, dtype);
  }
  if (dtype == DType::Bool) return infix(op, a, b, dtype);
  const bool shifts = op == Op::Shl || op == Op::Shr;
  const Code result = infix(op, shifts || wide != common ? convert(a, wide) : a, b, wide);
  return element_size(wide) < 4 ? call(type_name(dtype), result, dtype) : convert(result, dtype);
}

Code apply(const ir::loop::Instruction& instruction, std::span<const Code> operands, DType dtype, bool exact) {
  const Op op = instruction.op;
  const Code& last = operands.back();
  if (op == Op::Select) {
    const auto part = [&](int i) {
      return (i == 0 ? operands[0] : convert(operands[i], dtype)).within(Level::Comparison);
    };
    return {fmt::format("{} ? {} : {}", part(0), part(1), part(2)), dtype, Level::Loose};
  }
  if (is_floating_point(last.dtype)) return on_floats(op, operands, dtype);
  if (last.dtype != DType::Bool) return on_integers(op, instruction.is_unsigned, operands[0], last, dtype, exact);
  return op == Op::Not ? Code{"!" + last.within(Level::Atom), dtype, Level::Product}
                       : infix(op, operands[0], last, dtype);
}

}  // namespace

std::string Code::within(Level limit) const { return level <= limit ? text : fmt::format("({})", text); }

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "bool";
    case DType::UInt8: return "u8";
    case DType::Int8: return "i8";
    case DType::Int16: return "i16";
    case DType::Int32: return "int";
    case DType::Int64: return "i64";
    case DType::Float16: return "f16";
    case DType::BFloat16: return "bf16";
    case DType::Float32: return "float";
    default: return "double";
  }
}

Code spell_constant(const ir::Literal& literal) {
  const DType dtype = literal.dtype();
  const std::string_view type = type_name(dtype);
  if (ir::is_half(dtype)) return {fmt::format("{}{{{:#x}}}", type, literal.bits()), dtype};
  const bool is_real = is_floating_point(dtype);
  if (is_real ? std::isnan(literal.real()) : element_size(dtype) >= 4 && literal == ir::Literal::lowest(dtype))
    return {fmt::format("bit_cast<{}>({}({:#x}))", type, unsigned_name(dtype), literal.bits()), dtype};

  std::string text = to_string(literal);
  const Level level = text.starts_with('-') ? Level::Product : Level::Atom;
  if (is_real && std::isinf(literal.real()))
    return convert({literal.real() < 0 ? "-INF" : "INF", DType::Float32, level}, dtype);
  if (is_real && text.find_first_of(".e") == std::string::npos) text += ".0";
  if (dtype == DType::Float32) text += 'f';
  if (dtype == DType::Int64) text += "ll";
  const Code number = {text, dtype, level};
  return ir::is_integer(dtype) && element_size(dtype) < 4 ? call(type, number, dtype) : number;
}

Code convert(Code x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (ir::is_half(x.dtype)) return call(fmt::format("from_{}", type_name(x.dtype)), x, dtype);
  return call(fmt::format("{}{}", ir::is_half(dtype) ? "to_" : "", type_name(dtype)), x, dtype);
}

Code spell_operation(const ir::loop::Instruction& instruction, std::span<const Code> operands, DType dtype,
                     bool exact) {
  switch (instruction.kind) {
    case Kind::Cast: return convert(operands[0], dtype);
    case Kind::Bitcast: return call(fmt::format("bit_cast<{}>", type_name(dtype)), operands, dtype);
    case Kind::MultiplyAdd: return call_math("fma", operands, dtype);
    case Kind::Call: return call(instruction.callee, operands, dtype);
    default: return apply(instruction, operands, dtype, exact);
  }
}

std::string spell_update(Op op, const std::string& pointer, const Code& value) {
  const DType dtype = value.dtype;
  if (element_size(dtype) >= 4 && op == Op::Add) {
    if (dtype != DType::Int64) return fmt::format("atomicAdd({}, {});", pointer, value.text);
    return fmt::format("atomicAdd(reinterpret_cast<u64*>({}), u64({}));", pointer, value.text);
  }
  if (element_size(dtype) >= 4 && ir::is_integer(dtype) && op != Op::Mul)
    return fmt::format("atomic{}({}, {});", op == Op::Maximum ? "Max" : "Min", pointer, value.text);

  const DType wide = ir::compute_dtype(dtype);
  const std::array operands = {convert({"old", dtype}, wide), convert(value, wide)};
  const Code next = op == Op::Maximum || op == Op::Minimum ? call(to_string(op), operands, wide)
                                                           : apply({.op = op}, operands, wide, false);
  return fmt::format("update<{}>({}, [&]({} old) {{ return {}; }});", unsigned_name(dtype), pointer, type_name(dtype),
                     convert(next, dtype).text);
}

}  // namespace hagane::codegen::cuda
