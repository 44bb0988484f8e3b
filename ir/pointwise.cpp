#include "ir/pointwise.h"

#include <array>
#include <cmath>
#include <numeric>

namespace hagane::ir {
namespace {

double apply_to_floats(Op op, double a, double b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Log2: return std::log2(a);
    case Op::Log10: return std::log10(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Lgamma: return log_gamma(a);
    case Op::Sigmoid: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Atan2: return std::atan2(a, b);
    case Op::Hypot: return std::hypot(a, b);
    case Op::Copysign: return std::copysign(a, b);
    default: internal_error("an op is not defined on floats");
  }
}

uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) power *= square;
  }
  return power;
}

/// Works modulo 2^64, which the caller cuts down to the dtype's width.
uint64_t apply_to_integers(Op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::Neg: return 0 - x;
    case Op::Abs: return a < 0 ? 0 - x : x;
    case Op::Not: return ~x;
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return b == -1 ? 0 - x : static_cast<uint64_t>(a / b);
    case Op::Rem: return b == -1 ? 0 : a % b;
    case Op::Pow: return integer_power(a, b);
    case Op::Gcd: return std::gcd(a < 0 ? 0 - x : x, b < 0 ? 0 - y : y);
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::Shl: return y < 64 ? x << y : 0;
    case Op::Shr: return a >> std::min<uint64_t>(y, 63);
    default: internal_error("an op is not defined on integers");
  }
}

std::partial_ordering compare(const Literal& a, const Literal& b) {
  if (is_floating_point(a.dtype())) return a.real() <=> b.real();
  return a.integer() <=> b.integer();
}

/// Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
uint64_t philox(uint64_t seed, uint64_t stream, uint64_t position) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32); };
  std::array counter = {low(position), high(position), low(stream), high(stream)};
  std::array key = {low(seed), high(seed)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xd2511f53} * counter[0];
    const uint64_t second = uint64_t{0xcd9e8d57} * counter[2];
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1], low(first)};
    key = {key[0] + 0x9e3779b9, key[1] + 0xbb67ae85};
  }
  return uint64_t{counter[1]} << 32 | counter[0];
}

}  // namespace

double log_gamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

std::optional<Literal> apply_pointwise(Op op, std::span<const Literal> operands, DType result) {
  const Literal& a = operands[0];
  const Literal& b = operands.size() > 1 ? operands[1] : a;
  const uint64_t bits = a.bits();
  switch (op) {
    case Op::Cast: return a.cast(result);
    case Op::Bitcast: return Literal::load(result, &bits);
    case Op::Select: return bits != 0 ? b : operands[2];
    case Op::Philox: return Literal(result, philox(bits, b.bits(), operands[2].bits()));
    case Op::Eq: return Literal(result, std::is_eq(compare(a, b)));
    case Op::Ne: return Literal(result, std::is_neq(compare(a, b)));
    case Op::Lt: return Literal(result, std::is_lt(compare(a, b)));
    case Op::Le: return Literal(result, std::is_lteq(compare(a, b)));
    case Op::Maximum: return std::isnan(a.real()) || std::is_gt(compare(a, b)) ? a : b;
    case Op::Minimum: return std::isnan(a.real()) || std::is_lt(compare(a, b)) ? a : b;
    default: break;
  }
  if (is_floating_point(result)) return Literal(result, apply_to_floats(op, a.real(), b.real()));
  if ((op == Op::Div || op == Op::Rem) && b.integer() == 0) return std::nullopt;
  const uint64_t wide = apply_to_integers(op, a.integer(), b.integer());
  return Literal(result, result == DType::Bool ? wide & 1 : wide);
}

}  // namespace hagane::ir
