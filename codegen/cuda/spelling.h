#pragma once

#include <span>
#include <string>

#include "ir/loop.h"

/// How CUDA C spells the types, constants and operations of one lane.
namespace hagane::codegen::cuda {

/// An expression of C.
struct Code {
  /// How loosely its outermost operator binds.
  enum class Level : uint8_t { Atom, Product, Sum, Comparison, Loose };

  std::string text;
  DType dtype = DType::Bool;  // of the expression, which is Int32 for a narrow i64
  Level level = Level::Atom;
  bool natural = false;  // it is known not to be negative

  /// In parentheses, if it binds more loosely than `limit`.
  std::string within(Level limit) const;
};

std::string_view type_name(DType dtype);
Code spell_constant(const ir::Literal& literal);
/// As C converts, or between float32 and a 16-bit float.
Code convert(Code x, DType dtype);

/// An Apply, Cast, Bitcast, MultiplyAdd or Call, computed in `dtype`. If it is `exact`, it does not wrap.
Code spell_operation(const ir::loop::Instruction& instruction, std::span<const Code> operands, DType dtype, bool exact);

/// The statement that atomically combines what `pointer` points to with `value`.
std::string spell_update(ir::Op op, const std::string& pointer, const Code& value);

}  // namespace hagane::codegen::cuda
