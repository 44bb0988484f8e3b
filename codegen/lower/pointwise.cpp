#include "codegen/lower/pointwise.h"

#include <cmath>

#include "codegen/lower/math.h"
#include "codegen/lower/philox.h"

namespace hagane::codegen {
namespace {

using ir::Op;

int bit_width(DType dtype) { return 8 * element_size(dtype); }

/// A 16-bit float as a float32; anything else as it is.
Number widen(Number x) {
  if (x.dtype() != DType::BFloat16 || x.emit().on_gpu()) return x.cast(ir::compute_dtype(x.dtype()));
  return (x.bitcast(DType::Int16).cast(DType::Int32) << 16).bitcast(DType::Float32);
}

/// The way back from `widen`.
Number narrow(Number x, DType dtype) {
  if (dtype != DType::BFloat16 || x.emit().on_gpu()) return x.cast(dtype);
  const Number bits = x.bits();
  const Number to_nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return select(x.is_nan(), 0x7fc0, to_nearest_even).cast(DType::Int16).bitcast(DType::BFloat16);
}

Number float_to_integer(Number x, DType dtype) {
  const DType via = dtype == DType::Int64 || dtype == DType::UInt8 ? DType::Int64 : DType::Int32;
  const Number fits = abs(x) < std::ldexp(1.0, bit_width(via) - 1);
  const Number lowest(x.emit(), x.emit().constant(ir::Literal::lowest(via)));
  return select(fits, x.cast(via), lowest).cast(dtype);
}

Number convert(Number x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (const auto known = x.literal()) return {x.emit(), x.emit().constant(known->cast(dtype), x.lanes())};
  if (is_floating_point(x.dtype()) && ir::is_integer(dtype)) return float_to_integer(widen(x), dtype);
  return narrow(widen(x).cast(ir::compute_dtype(dtype)), dtype);
}

Number extreme(Op op, Number a, Number b) {
  const bool is_maximum = op == Op::Maximum;
  if (a.dtype() == DType::Bool) return is_maximum ? a | b : a & b;
  if (ir::is_integer(a.dtype())) return a.apply(op, b);
  const auto beats = [&](Number x, Number y) { return is_maximum ? y < x : x < y; };
  if (const auto known = b.literal(); known && !std::isnan(known->real())) {
    // Only a zero can equal `a` and yet differ from it.
    if (known->real() != 0) return select(beats(b, a), b, a);
    return select(is_maximum ? a <= b : b <= a, b, a);
  }
  return select(a.is_nan(), a, select(beats(a, b), a, b));
}

Number shift(Op op, Number x, Number count) {
  const int last = bit_width(x.dtype()) - 1;
  if (op == Op::Shr && ir::is_signed_integer(x.dtype())) return x.apply(op, count.apply_unsigned(Op::Minimum, last));
  return select(count.apply_unsigned(Op::Le, last), x.apply(op, count & last), x.like(0));
}

/// Reads the exponent as unsigned.
Number square_and_multiply(Number base, Number exponent) {
  const Number one = base.like(1).splat(std::max(base.lanes(), exponent.lanes()));
  if (const auto known = exponent.literal()) {
    Number product = one;
    for (uint64_t rest = known->bits(); rest != 0; rest >>= 1, base = base * base) {
      if (rest % 2 == 1) product = product * base;
    }
    return product;
  }
  const Variable product(one);
  const Variable square(base);
  const Variable rest(exponent);
  base.emit().loop(bit_width(base.dtype()), [&](const ir::Expr&) {
    const Number factor = square.get();
    product.set(product.get() * select((rest.get() & 1).equals(1), factor, one));
    square.set(factor * factor);
    rest.set(rest.get() >> 1);
  });
  return product.get();
}

Number integer_power(Number base, Number exponent) {
  const Number power = square_and_multiply(base, exponent);
  const Number is_fraction = (exponent < 0) & abs(base).apply(Op::Ne, 1);
  return ir::is_signed_integer(base.dtype()) ? select(is_fraction, 0, power) : power;
}

/// Euclid's algorithm, which takes fewer than 1.5 steps for each bit.
Number greatest_common_divisor(Number a, Number b) {
  const int lanes = std::max(a.lanes(), b.lanes());
  const Variable divisor(abs(a).splat(lanes));
  const Variable rest(abs(b).splat(lanes));
  a.emit().loop(3 * bit_width(a.dtype()) / 2 + 1, [&](const ir::Expr&) {
    const Number busy = rest.get().apply(Op::Ne, 0);
    a.emit().if_any(busy.value(), [&] {
      const Number x = divisor.get();
      const Number y = rest.get();
      divisor.set(select(busy, y, x));
      rest.set(select(busy, x.apply_unsigned(Op::Rem, y), y));
    });
  });
  return divisor.get();
}

/// CUDA's math library is inlined and uses the GPU's special function units, which no polynomial can match.
std::optional<Number> from_gpu_library(Op op, Number a, Number b) {
  switch (op) {
    case Op::Exp:
    case Op::Expm1:
    case Op::Log:
    case Op::Log1p:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos: return math::call_libm(to_string(op), {a});
    case Op::Sigmoid: {
      const Number decay = math::call_libm("exp", {-abs(a)});
      return select(a > 0, 1, decay) / (decay + 1);
    }
    default: return op == Op::Pow && !b.literal() ? std::optional(math::call_libm("pow", {a, b})) : std::nullopt;
  }
}

/// An op with one operand, `a`, or two. Neither is a 16-bit float.
Number compute(Op op, Number a, Number b) {
  const bool on_floats = is_floating_point(a.dtype());
  if (on_floats && a.emit().on_gpu()) {
    if (const auto result = from_gpu_library(op, a, b)) return *result;
  }
  switch (op) {
    case Op::Exp: return math::exp(a);
    case Op::Expm1: return math::expm1(a);
    case Op::Log: return math::log(a);
    case Op::Log1p: return math::log1p(a);
    case Op::Tanh: return math::tanh(a);
    case Op::Erf: return math::erf(a);
    case Op::Sigmoid: return math::sigmoid(a);
    case Op::Sin: return math::sin(a);
    case Op::Cos: return math::cos(a);
    case Op::Atan2: return math::call_libm("atan2", {a, b});
    case Op::Log2:
    case Op::Log10:
    case Op::Erfc:
    case Op::Lgamma: return math::call_libm(to_string(op), {a});
    case Op::Hypot: return math::call_libm("hypot", {a, b});
    case Op::Gcd: return greatest_common_divisor(a, b);
    case Op::Rem: return on_floats ? math::call_libm("fmod", {a, b}) : a.apply(op, b);
    case Op::Pow: return on_floats ? math::pow(a, b) : integer_power(a, b);
    case Op::Maximum:
    case Op::Minimum: return extreme(op, a, b);
    case Op::Shl:
    case Op::Shr: return shift(op, a, b);
    default: return ir::info(op).operands == 1 ? a.apply(op) : a.apply(op, b);
  }
}

}  // namespace

ir::loop::Value lower_pointwise(ir::loop::Builder& emit, Op op, DType dtype,
                                const std::vector<ir::loop::Value>& operands) {
  ir::ensure(ir::is_pointwise(op) && std::ssize(operands) == ir::info(op).operands, "a pointwise op is malformed");
  const Number first(emit, operands.front());
  const Number last(emit, operands.back());
  switch (op) {
    case Op::Select: return emit.apply(op, operands);
    case Op::Cast: return convert(first, dtype).value();
    case Op::Bitcast: return first.bitcast(dtype).value();
    case Op::Philox: return philox(first, Number(emit, operands[1]), last).value();
    default: return narrow(compute(op, widen(first), widen(last)), dtype).value();
  }
}

}  // namespace hagane::codegen
