#include "ir/loop.h"

#include <algorithm>

namespace hagane::ir::loop {

bool is_machine_operation(Op op, DType dtype) {
  if (is_half(dtype)) return op == Op::Select;
  switch (op) {
    case Op::Select:
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le: return true;
    case Op::Neg:
    case Op::Abs:
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div: return dtype != DType::Bool;
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Round:
    case Op::Sqrt:
    case Op::Copysign: return is_floating_point(dtype);
    case Op::Not:
    case Op::And:
    case Op::Or:
    case Op::Xor: return !is_floating_point(dtype);
    case Op::Rem:
    case Op::Shl:
    case Op::Shr:
    case Op::Maximum:
    case Op::Minimum: return is_integer(dtype);
    default: return false;
  }
}

std::string one_line(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return line;
}

std::string to_string(Type type) {
  return type.lanes == 1 ? fmt::format("{}", type.dtype) : fmt::format("{}x{}", type.dtype, type.lanes);
}

}  // namespace hagane::ir::loop
