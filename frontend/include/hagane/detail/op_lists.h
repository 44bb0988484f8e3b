// The ops that share a signature. An entry here declares the function, the member of Tensor and the in-place member,
// and defines both members.
#pragma once

// clang-format off

/// `exp(x)`, `x.exp()` and `x.exp_()`.
#define HAGANE_DETAIL_UNARY_OPS(X)                                                                            \
  X(neg) X(abs) X(sign) X(square) X(reciprocal) X(sqrt) X(rsqrt)                                              \
  X(floor) X(ceil) X(trunc) X(round) X(frac)                                                                  \
  X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p) X(erf) X(erfc) X(erfinv) X(lgamma) X(digamma)      \
  X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh)             \
  X(sigmoid) X(relu)                                                                                          \
  X(bitwise_not) X(logical_not)

/// `isnan(x)` and `x.isnan()`.
#define HAGANE_DETAIL_PREDICATES(X) X(isnan) X(isinf) X(isfinite)

/// `mul(x, y)`, `x.mul(y)` and `x.mul_(y)`, where either operand of the function may be a number.
#define HAGANE_DETAIL_BINARY_OPS(X)                                                                           \
  X(add) X(sub) X(mul) X(div) X(floor_divide) X(remainder) X(fmod) X(pow) X(atan2) X(copysign)                \
  X(hypot) X(nextafter) X(gcd) X(xlogy) X(logaddexp)                                                          \
  X(maximum) X(minimum) X(fmax) X(fmin) X(clamp_min) X(clamp_max)                                             \
  X(eq) X(ne) X(lt) X(le) X(gt) X(ge)                                                                         \
  X(logical_and) X(logical_or) X(logical_xor)                                                                 \
  X(bitwise_and) X(bitwise_or) X(bitwise_xor) X(bitwise_left_shift) X(bitwise_right_shift)

/// `sum(x, dims, keepdim, dtype)` and the member.
#define HAGANE_DETAIL_ACCUMULATIONS(X) X(sum) X(prod) X(mean)

/// `amax(x, dims, keepdim)` and the member.
#define HAGANE_DETAIL_REDUCTIONS(X) X(amax) X(amin) X(any) X(all) X(logsumexp)

// clang-format on
