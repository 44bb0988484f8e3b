#include "codegen/cpu/library_functions.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "ir/pointwise.h"

namespace hagane::codegen::cpu {
namespace {

// On x86-64 without F16C, LLVM calls these with the half in the low bits of a float's register. Not every C
// runtime has them.

float extend_half(float half) { return static_cast<float>(ir::Literal::load(DType::Float16, &half).real()); }

float truncate_to_half(float value) {
  return std::bit_cast<float>(static_cast<uint32_t>(ir::Literal(DType::Float16, value).bits()));
}

float log_gamma_of_float(float x) { return static_cast<float>(ir::log_gamma(x)); }

template <class Signature>
LibraryFunction bind(std::string_view name, Signature* function) {
  return {name, reinterpret_cast<void*>(function)};
}

}  // namespace

std::vector<LibraryFunction> library_functions() {
  using Unary = double(double);
  using Binary = double(double, double);
  return {
      bind<Unary>("sin", ::sin),          bind("sinf", ::sinf),
      bind<Unary>("cos", ::cos),          bind("cosf", ::cosf),
      bind<Unary>("log2", ::log2),        bind("log2f", ::log2f),
      bind<Unary>("log10", ::log10),      bind("log10f", ::log10f),
      bind<Unary>("erfc", ::erfc),        bind("erfcf", ::erfcf),
      bind("lgamma", ir::log_gamma),      bind("lgammaf", log_gamma_of_float),
      bind<Binary>("hypot", ::hypot),     bind("hypotf", ::hypotf),
      bind<Binary>("pow", ::pow),         bind("powf", ::powf),
      bind<Binary>("atan2", ::atan2),     bind("atan2f", ::atan2f),
      bind<Binary>("fmod", ::fmod),       bind("fmodf", ::fmodf),
      bind<Unary>("floor", ::floor),      bind("floorf", ::floorf),
      bind<Unary>("ceil", ::ceil),        bind("ceilf", ::ceilf),
      bind<Unary>("trunc", ::trunc),      bind("truncf", ::truncf),
      bind<Unary>("rint", ::rint),        bind("rintf", ::rintf),
      bind("memcpy", ::memcpy),           bind("memset", ::memset),
      bind("__extendhfsf2", extend_half), bind("__truncsfhf2", truncate_to_half),
  };
}

}  // namespace hagane::codegen::cpu
