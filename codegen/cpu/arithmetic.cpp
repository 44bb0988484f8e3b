#include "codegen/cpu/arithmetic.h"

#include <llvm/IR/IntrinsicsX86.h>

namespace hagane::codegen::cpu {
namespace {

using ir::Op;
using ir::loop::Type;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

/// One of x86's intrinsics for 4, 8 and 16 lanes. How they declare their operands depends on LLVM's release.
Value* call_x86(Emitter& emit, const std::array<intrinsic::ID, 3>& forms, int lanes, std::vector<Value*> arguments) {
  const intrinsic::ID id = forms.at(lanes / 8);
  const llvm::FunctionType* signature = intrinsic::getType(emit.getContext(), id);
  for (unsigned i = 0; i < arguments.size(); ++i)
    arguments[i] = emit.CreateBitCast(arguments[i], signature->getParamType(i));
  return emit.CreateIntrinsic(signature->getReturnType(), id, arguments);
}

int most_product_lanes(const ProductLanes& most, DType elements) {
  if (elements == DType::BFloat16) return most.bfloat16;
  return elements == DType::Int16 ? std::max(most.vnni, most.pmaddwd) : most.vnni;
}

/// From the last element of a group to the first, as x86 adds those of bfloat16.
Value* add_products_in_turn(Emitter& emit, DType elements, Value* a, Value* b, Value* sum) {
  const int bits = 8 * element_size(elements);
  for (int above = 0; above < 32; above += bits) {
    const auto element = [&](Value* words, bool is_unsigned) {
      Value* top = emit.CreateShl(words, above);
      if (elements == DType::BFloat16) return emit.CreateBitCast(emit.CreateAnd(top, 0xffff0000), sum->getType());
      return is_unsigned ? emit.CreateLShr(top, 32 - bits) : emit.CreateAShr(top, 32 - bits);
    };
    Value* left = element(a, elements == DType::UInt8);
    Value* right = element(b, false);
    sum = elements == DType::BFloat16 ? emit.CreateIntrinsic(intrinsic::fmuladd, {sum->getType()}, {left, right, sum})
                                      : emit.CreateAdd(sum, emit.CreateMul(left, right));
  }
  return sum;
}

}  // namespace

Value* apply_to_floats(Emitter& emit, Op op, Value* a, Value* b) {
  switch (op) {
    case Op::Neg: return emit.CreateFNeg(a);
    case Op::Abs: return emit.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Op::Floor: return emit.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Op::Ceil: return emit.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Op::Trunc: return emit.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Op::Round: return emit.CreateUnaryIntrinsic(intrinsic::rint, a);
    case Op::Sqrt: return emit.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Op::Copysign: return emit.CreateBinaryIntrinsic(intrinsic::copysign, a, b);
    case Op::Add: return emit.CreateFAdd(a, b);
    case Op::Sub: return emit.CreateFSub(a, b);
    case Op::Mul: return emit.CreateFMul(a, b);
    // Without the fence, LLVM 22 takes a lane of 0 / 0 to be zero if it knows both operands.
    case Op::Div: return emit.CreateArithmeticFence(emit.CreateFDiv(a, b), a->getType());
    case Op::Eq: return emit.CreateFCmpOEQ(a, b);
    case Op::Ne: return emit.CreateFCmpUNE(a, b);
    case Op::Lt: return emit.CreateFCmpOLT(a, b);
    case Op::Le: return emit.CreateFCmpOLE(a, b);
    default: ir::internal_error("an op on floats has no translation");
  }
}

Value* apply_to_integers(Emitter& emit, Op op, bool is_unsigned, Value* a, Value* b) {
  switch (op) {
    case Op::Neg: return emit.CreateNeg(a);
    case Op::Abs: return is_unsigned ? a : emit.CreateBinaryIntrinsic(intrinsic::abs, a, emit.getFalse());
    case Op::Not: return emit.CreateNot(a);
    case Op::Add: return emit.CreateAdd(a, b);
    case Op::Sub: return emit.CreateSub(a, b);
    case Op::Mul: return emit.CreateMul(a, b);
    case Op::Div: return is_unsigned ? emit.CreateUDiv(a, b) : emit.CreateSDiv(a, b);
    case Op::Rem: return is_unsigned ? emit.CreateURem(a, b) : emit.CreateSRem(a, b);
    case Op::Maximum: return emit.CreateBinaryIntrinsic(is_unsigned ? intrinsic::umax : intrinsic::smax, a, b);
    case Op::Minimum: return emit.CreateBinaryIntrinsic(is_unsigned ? intrinsic::umin : intrinsic::smin, a, b);
    case Op::And: return emit.CreateAnd(a, b);
    case Op::Or: return emit.CreateOr(a, b);
    case Op::Xor: return emit.CreateXor(a, b);
    case Op::Shl: return emit.CreateShl(a, b);
    case Op::Shr: return is_unsigned ? emit.CreateLShr(a, b) : emit.CreateAShr(a, b);
    case Op::Eq: return emit.CreateICmpEQ(a, b);
    case Op::Ne: return emit.CreateICmpNE(a, b);
    case Op::Lt: return is_unsigned ? emit.CreateICmpULT(a, b) : emit.CreateICmpSLT(a, b);
    case Op::Le: return is_unsigned ? emit.CreateICmpULE(a, b) : emit.CreateICmpSLE(a, b);
    default: ir::internal_error("an op on integers has no translation");
  }
}

Value* convert(Emitter& emit, Value* value, DType from, Type to) {
  llvm::Type* type = emit.register_type(to);
  llvm::Type* half = emit.with_lanes(emit.getHalfTy(), to.lanes);
  if (from == DType::Float16) return emit.CreateFPExt(emit.CreateBitCast(value, half), type);
  // The fence keeps LLVM from joining this with a rounding from float64, for which it would call a library.
  if (to.dtype == DType::Float16)
    return emit.CreateBitCast(emit.CreateFPTrunc(emit.CreateArithmeticFence(value, value->getType()), half), type);
  if (is_floating_point(from)) {
    if (is_floating_point(to.dtype)) return emit.CreateFPCast(value, type);
    return emit.CreateFreeze(to.dtype == DType::UInt8 ? emit.CreateFPToUI(value, type)
                                                      : emit.CreateFPToSI(value, type));
  }
  const bool is_signed = ir::is_signed_integer(from);
  if (!is_floating_point(to.dtype)) return emit.CreateIntCast(value, type, is_signed);
  return is_signed ? emit.CreateSIToFP(value, type) : emit.CreateUIToFP(value, type);
}

// Bytes never go through pmaddubsw, whose sums saturate.
Value* add_products(Emitter& emit, const ProductLanes& machine, DType elements, int lanes, Value* a, Value* b,
                    Value* c) {
  using namespace llvm::Intrinsic;
  const int most = most_product_lanes(machine, elements);
  if (most == 0 || lanes < 4) return add_products_in_turn(emit, elements, a, b, c);
  if (lanes > most) {
    const auto half = [&](int first) {
      const auto of = [&](Value* whole) { return emit.CreateShuffleVector(whole, counting(first, lanes / 2)); };
      return add_products(emit, machine, elements, lanes / 2, of(a), of(b), of(c));
    };
    Value* low = half(0);
    return emit.CreateShuffleVector(low, half(lanes / 2), counting(0, lanes));
  }
  if (elements == DType::UInt8)
    return call_x86(emit, {x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256, x86_avx512_vpdpbusd_512}, lanes,
                    {c, a, b});
  if (elements == DType::BFloat16) {
    return call_x86(emit, {x86_avx512bf16_dpbf16ps_128, x86_avx512bf16_dpbf16ps_256, x86_avx512bf16_dpbf16ps_512},
                    lanes, {c, a, b});
  }
  if (lanes <= machine.vnni)
    return call_x86(emit, {x86_avx512_vpdpwssd_128, x86_avx512_vpdpwssd_256, x86_avx512_vpdpwssd_512}, lanes,
                    {c, a, b});
  return emit.CreateAdd(c,
                        call_x86(emit, {x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512}, lanes, {a, b}));
}

}  // namespace hagane::codegen::cpu
