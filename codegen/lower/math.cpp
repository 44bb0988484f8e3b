#include "codegen/lower/math.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "codegen/lower/math_coefficients.h"

namespace hagane::codegen::math {
namespace {

using std::numbers::ln2;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// What differs between float32 and float64.
struct Format {
  int fraction_bits;
  int exponent_bias;
  double ln2_head;  // has so few digits that any exponent times it is exact
  double ln2_tail;
  double tanh_saturates;  // from here on the function rounds to 1
  double erf_saturates;
  std::span<const double> expm1;
  std::span<const double> log;
  std::span<const double> erf;

  /// Adding this to a small number rounds it, and leaves that integer in the low bits of the sum.
  double rounder() const { return std::ldexp(1.5, fraction_bits); }
};

constexpr Format kFloat32{23, 127, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, 10, 4, kExpm1Float32, kLogFloat32, kErfFloat32};
constexpr Format kFloat64{52,          1023,       0x1.62e42fefp-1, 0x1.473de6af278edp-34, 20, 6, kExpm1Float64,
                          kLogFloat64, kErfFloat64};

const Format& format_of(Number x) { return x.dtype() == DType::Float32 ? kFloat32 : kFloat64; }

double power_of_two(int exponent) { return std::ldexp(1.0, exponent); }

// Both keep a NaN, and are one instruction on x86.
Number at_least(Number x, double low) { return select(x < low, low, x); }
Number at_most(Number x, double high) { return select(x > high, high, x); }

/// For a `magnitude` whose sign bit is clear.
Number with_sign_of(Number x, Number magnitude) {
  return (magnitude.bits() | (x.bits() ^ abs(x).bits())).bitcast(x.dtype());
}

Number polynomial(Number x, std::span<const double> coefficients) {
  Number sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = multiply_add(sum, x, coefficients[i]);
  return sum;
}

/// The float whose exponent field is the low bits of `field`.
Number from_exponent_field(Number field, Number like) {
  return (field << format_of(like).fraction_bits).bitcast(like.dtype());
}

/// x = n ln 2 + rest, for the nearest integer n.
struct Reduced {
  Number rest;
  Number field;  // its low bits are n + bias
};

/// A rounded ln 2 errs in proportion to n, which is harmless to a function that flattens out as n grows.
enum class Ln2 : uint8_t { Rounded, Extended };

Reduced reduce(Number x, int bias, Ln2 precision) {
  const Format& format = format_of(x);
  const Number shifted = multiply_add(x, std::numbers::log2e, format.rounder() + bias);
  const Number n = shifted - (format.rounder() + bias);
  if (precision == Ln2::Rounded) return {multiply_add(n, -ln2, x), shifted.bits()};
  return {multiply_add(n, -format.ln2_tail, multiply_add(n, -format.ln2_head, x)), shifted.bits()};
}

Number expm1_near_zero(Number r) { return multiply_add(r * r, polynomial(r, format_of(r).expm1), r); }

/// log(x / 2^`doublings`) + `correction`, for a positive normal x and a tiny correction.
Number log_of_normal(Number x, Number doublings, std::optional<Number> correction) {
  // Split x into 2^exponent (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const Format& format = format_of(x);
  const Number lowest = x.like(std::numbers::sqrt2 / 2).bits();
  const Number moved = x.bits() + (x.like(1).bits() - lowest);
  const Number field = (moved >> format.fraction_bits) | x.like(format.rounder()).bits();
  const Number exponent = field.bitcast(x.dtype()) - (format.rounder() + format.exponent_bias) - doublings;
  const Number f = ((moved & ((int64_t{1} << format.fraction_bits) - 1)) + lowest).bitcast(x.dtype()) - 1;

  // Since 2 s = f - s f, the leading term is the exact f, and the error of the division reaches only a small one.
  const Number s = f / (f + 2);
  const Number z = s * s;
  const Number tail = correction ? multiply_add(exponent, format.ln2_tail, *correction) : exponent * format.ln2_tail;
  const Number small = multiply_add(s, multiply_add(z, polynomial(z, format.log), -f), tail);
  return multiply_add(exponent, format.ln2_head, f + small);
}

/// log(x), given what it is for a positive finite x.
Number with_log_limits(Number x, Number ordinary) {
  const Number limit = select(x.equals(0), -kInfinity, select(x < 0, std::numeric_limits<double>::quiet_NaN(), x));
  return select((x > 0) & (x < kInfinity), ordinary, limit);
}

/// sin(x + `half_turns` pi) of a float32, worked out in float64, which has the digits to subtract multiples of pi.
Number shifted_sine(Number x, double half_turns) {
  constexpr double kPiHead = 0x1.921fb54p+1;
  constexpr double kPiTail = 0x1.10b4611a62633p-29;
  const double rounder = kFloat64.rounder();
  const Number wide = x.cast(DType::Float64);
  const Number shifted = multiply_add(wide, std::numbers::inv_pi, half_turns) + rounder;
  const Number n = shifted - rounder - half_turns;
  const Number r = multiply_add(n, -kPiTail, multiply_add(n, -kPiHead, wide));
  const Number z = r * r;
  const Number sine = r * multiply_add(z, polynomial(z, kSine), 1);
  return (sine.bits() ^ (shifted.bits() << 63)).bitcast(DType::Float64).cast(DType::Float32);
}

Number sine_or_cosine(Number x, std::string_view name, double half_turns) {
  if (x.dtype() == DType::Float64) return call_libm(name, {x});
  const Number is_huge = abs(x) > 0x1p22;
  const Number ordinary = shifted_sine(x, half_turns);
  const Variable argument(x);  // keeps the calls from being hoisted out of the branch
  const Variable result(ordinary);
  x.emit().if_any(is_huge.value(), [&] { result.set(select(is_huge, call_libm(name, {argument.get()}), ordinary)); });
  return result.get();
}

}  // namespace

// Scaling by 2^n in two halves overflows and underflows just as it should. At the lower clamp both halves are exactly
// zero, so that masked scores never reach the slow path that some CPUs take for subnormals.
Number exp(Number x) {
  const Format& format = format_of(x);
  const int bias = 2 * format.exponent_bias;
  const auto [r, field] =
      reduce(at_most(at_least(x, -bias * ln2), (format.exponent_bias + 2) * ln2), bias, Ln2::Extended);
  const Number unscaled = multiply_add(multiply_add(polynomial(r, format.expm1), r, 1), r, 1);
  const Number half = field >> 1;
  return unscaled * from_exponent_field(half, x) * from_exponent_field(field - half, x);
}

// 2^n itself may overflow where the result does not, so half of the result is found first.
Number expm1(Number x) {
  const Format& format = format_of(x);
  const Number clamped = at_most(at_least(x, -(format.fraction_bits + 4) * ln2), (format.exponent_bias + 1.25) * ln2);
  const auto [r, field] = reduce(clamped, format.exponent_bias - 1, Ln2::Extended);
  const Number scale = from_exponent_field(field, x);
  const Number half = multiply_add(scale, expm1_near_zero(r), scale - 0.5);
  return select(abs(x) < power_of_two(-format.fraction_bits - 2), x, half + half);
}

Number log(Number x) {
  const Format& format = format_of(x);
  const Number is_subnormal = x < power_of_two(1 - format.exponent_bias);
  const Number normal = select(is_subnormal, x * power_of_two(format.fraction_bits), x);
  return with_log_limits(x, log_of_normal(normal, select(is_subnormal, format.fraction_bits, x.like(0)), {}));
}

Number log1p(Number x) {
  const Number sum = x + 1;
  const Number lost = x - (sum - 1);
  return select(x.equals(0), x, with_log_limits(sum, log_of_normal(sum, x.like(0), lost / sum)));
}

Number tanh(Number x) {
  const Format& format = format_of(x);
  const Number magnitude = at_most(abs(x), format.tanh_saturates);
  const auto [r, field] = reduce(magnitude + magnitude, format.exponent_bias, Ln2::Rounded);
  const Number scale = from_exponent_field(field, x);
  const Number grown = multiply_add(scale, expm1_near_zero(r), scale - 1);
  return with_sign_of(x, grown / (grown + 2));
}

// erf = -expm1(log(1 - erf)), and that logarithm is smooth enough for one polynomial to cover the whole range.
Number erf(Number x) {
  const Format& format = format_of(x);
  const Number a = at_most(abs(x), format.erf_saturates);
  const auto [r, field] = reduce(multiply_add(a, polynomial(a, format.erf), -a), format.exponent_bias, Ln2::Rounded);
  const Number scale = from_exponent_field(field, x);
  return with_sign_of(x, multiply_add(-scale, expm1_near_zero(r), x.like(1) - scale));
}

Number sigmoid(Number x) {
  const Number decay = exp(-abs(x));
  return select(x > 0, 1, decay) / (decay + 1);
}

// A float32 power is worked out in float64, whose digits and range leave only the last rounding to matter.
Number pow(Number x, Number y) {
  if (x.dtype() == DType::Float64) return call_libm("pow", {x, y});
  constexpr double kLongestProduct = 8;
  const Number wide = x.cast(DType::Float64);
  const double known = y.literal() ? y.literal()->real() : 0;
  if (known != 0 && known == std::trunc(known) && std::abs(known) <= kLongestProduct) {
    Number product = wide;
    for (int factors = 1; factors < std::abs(known); ++factors) product = product * wide;
    return (known > 0 ? product : wide.like(1) / product).cast(DType::Float32).splat(std::max(x.lanes(), y.lanes()));
  }
  const Number ordinary = exp(y.cast(DType::Float64) * log(wide)).cast(DType::Float32);
  // What is left to the C library is a negative base, -0, and the likes of 1 to an infinite power.
  const Number is_special = ordinary.is_nan() | (x.bits() < 0);
  const Variable base(x.splat(ordinary.lanes()));
  const Variable result(ordinary);
  x.emit().if_any(is_special.value(),
                  [&] { result.set(select(is_special, call_libm("pow", {base.get(), y}), ordinary)); });
  return result.get();
}

Number sin(Number x) { return sine_or_cosine(x, "sin", 0); }
Number cos(Number x) { return sine_or_cosine(x, "cos", 0.5); }

Number call_libm(std::string_view name, std::initializer_list<Number> operands) {
  const Number first = *operands.begin();
  std::vector<ir::loop::Value> values;
  for (const Number& operand : operands) values.push_back(operand.value());
  return {first.emit(), first.emit().call(std::string(name) + (first.dtype() == DType::Float32 ? "f" : ""), values)};
}

}  // namespace hagane::codegen::math
