#pragma once

#include <initializer_list>
#include <string_view>

#include "codegen/lower/number.h"

/// The math functions on float32 and float64, inlined so that they vectorise. docs/numerics.md gives their errors.
namespace hagane::codegen::math {

Number exp(Number x);
Number expm1(Number x);
Number log(Number x);
Number log1p(Number x);
Number tanh(Number x);
Number erf(Number x);
Number sigmoid(Number x);
Number pow(Number x, Number y);
Number sin(Number x);
Number cos(Number x);

/// The C library's function, by its name for doubles, on each lane.
Number call_libm(std::string_view name, std::initializer_list<Number> operands);

}  // namespace hagane::codegen::math
