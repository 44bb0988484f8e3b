#include "codegen/cpu/translate.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <map>
#include <numeric>

#include "codegen/cpu/source_lines.h"

namespace hagane::codegen::cpu {
namespace {

using ir::Op;
using ir::loop::Instruction;
using ir::loop::Type;
using llvm::Value;
using Kind = Instruction::Kind;
using Body = llvm::function_ref<void()>;
namespace intrinsic = llvm::Intrinsic;

/// The parameters of a runtime::KernelFunction.
enum Parameter : uint8_t { kBuffers, kSymbols, kTask, kScratch, kStatus };

/// How many leading lanes a constant mask turns on, if it turns on no others.
std::optional<int> leading_lanes(Value* mask, int lanes) {
  const auto* known = llvm::dyn_cast<llvm::Constant>(mask);
  if (known == nullptr) return std::nullopt;
  int count = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    if (known->getAggregateElement(lane)->isNullValue()) continue;
    if (count++ != lane) return std::nullopt;
  }
  return count;
}

std::vector<int> counting(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

class Translator {
 public:
  Translator(const ir::loop::Function& function, const TranslateOptions& options, llvm::Module& module)
      : function_(function),
        options_(options),
        module_(module),
        emit_(module.getContext()),
        values_(function.instructions.size()) {}

  void run() {
    llvm::Type* pointer = emit_.getPtrTy();
    auto* signature =
        llvm::FunctionType::get(emit_.getVoidTy(), {pointer, pointer, emit_.getInt64Ty(), pointer, pointer}, false);
    kernel_ = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, kKernelSymbol, module_);
    kernel_->setDoesNotThrow();
    const std::array names = {"buffers", "symbols", "task", "scratch", "status"};
    for (llvm::Argument& argument : kernel_->args()) argument.setName(names.at(argument.getArgNo()));
    if (options_.source_lines) source_lines_.emplace(*kernel_);

    emit_.SetInsertPoint(new_block("entry"));
    for (int buffer = 0; buffer < std::ssize(function_.buffers); ++buffer) {
      buffers_.push_back(load_parameter(kBuffers, pointer, buffer));
    }
    for (const Type type : function_.locals) locals_.push_back(variable(register_type(type)));
    translate_block(function_.body);
    emit_.CreateRetVoid();

    llvm::DominatorTree dominators(*kernel_);
    llvm::PromoteMemToReg(variables_, dominators);
  }

 private:
  // Types. The 16-bit floats are carried as their bits, and a bool is an i1 in a register but a byte in memory.

  llvm::Type* element_type(DType dtype) {
    if (dtype == DType::Float32) return emit_.getFloatTy();
    if (dtype == DType::Float64) return emit_.getDoubleTy();
    return emit_.getIntNTy(dtype == DType::Bool ? 1 : 8 * element_size(dtype));
  }

  static llvm::Type* with_lanes(llvm::Type* element, int lanes) {
    return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
  }

  llvm::Type* register_type(Type type) { return with_lanes(element_type(type.dtype), type.lanes); }

  llvm::Type* memory_type(Type type) {
    return register_type({type.dtype == DType::Bool ? DType::UInt8 : type.dtype, type.lanes});
  }

  // The stack.

  llvm::AllocaInst* allocate(llvm::Type* type) {
    llvm::BasicBlock& entry = kernel_->getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  /// A slot that ends up in registers.
  llvm::AllocaInst* variable(llvm::Type* type) { return variables_.emplace_back(allocate(type)); }

  /// Puts a vector where a loop can index its lanes. The slot is shared with every other use of this `role`.
  Value* spill(Value* vector, int role) {
    Value*& slot = spill_slots_[{vector->getType(), role}];
    if (slot == nullptr) {
      llvm::AllocaInst* fresh = allocate(vector->getType());
      fresh->setAlignment(kSpillAlignment);
      slot = fresh;
    }
    emit_.CreateAlignedStore(vector, slot, kSpillAlignment);
    return slot;
  }

  Value* reload(llvm::Type* type, Value* slot) { return emit_.CreateAlignedLoad(type, slot, kSpillAlignment); }

  Value* load_element(llvm::Type* type, Value* array, Value* index) {
    return emit_.CreateLoad(type, emit_.CreateGEP(type, array, index));
  }

  void store_element(Value* value, Value* array, Value* index) {
    emit_.CreateStore(value, emit_.CreateGEP(value->getType(), array, index));
  }

  Value* load_parameter(Parameter array, llvm::Type* type, int position) {
    return load_element(type, kernel_->getArg(array), emit_.getInt64(position));
  }

  // Control.

  llvm::BasicBlock* new_block(const char* name) { return llvm::BasicBlock::Create(emit_.getContext(), name, kernel_); }

  void continue_in(llvm::BasicBlock* block) {
    if (block != &kernel_->back()) block->moveAfter(&kernel_->back());
    emit_.SetInsertPoint(block);
  }

  void branch(Value* condition, Body body, Body otherwise = nullptr, llvm::MDNode* weights = nullptr) {
    if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) {
      if (const Body taken = known->isOne() ? body : otherwise) taken();
      return;
    }
    llvm::BasicBlock* then_block = new_block("then");
    llvm::BasicBlock* join = new_block("join");
    llvm::BasicBlock* else_block = otherwise ? new_block("else") : join;
    emit_.CreateCondBr(condition, then_block, else_block, weights);
    for (const auto& [block, arm] : {std::pair(then_block, body), std::pair(else_block, otherwise)}) {
      if (!arm) continue;
      continue_in(block);
      arm();
      emit_.CreateBr(join);
    }
    continue_in(join);
  }

  /// Runs `step` on `first` and on what it returns, until that is `last`.
  void iterate(Value* first, Value* last, llvm::function_ref<Value*(Value*)> step) {
    llvm::BasicBlock* before = emit_.GetInsertBlock();
    llvm::BasicBlock* head = new_block("loop");
    emit_.CreateBr(head);
    emit_.SetInsertPoint(head);
    llvm::PHINode* state = emit_.CreatePHI(first->getType(), 2);
    Value* next = step(state);
    state->addIncoming(first, before);
    state->addIncoming(next, emit_.GetInsertBlock());
    llvm::BasicBlock* done = new_block("done");
    emit_.CreateCondBr(emit_.CreateICmpNE(next, last), head, done);
    emit_.SetInsertPoint(done);
  }

  void count_to(Value* extent, llvm::function_ref<void(Value*)> body) {
    branch(emit_.CreateICmpSGT(extent, emit_.getInt64(0)), [&] {
      iterate(emit_.getInt64(0), extent, [&](Value* counter) {
        body(counter);
        return emit_.CreateAdd(counter, emit_.getInt64(1), "", /*HasNUW=*/true, /*HasNSW=*/true);
      });
    });
  }

  /// An integer with one bit for each lane.
  Value* mask_bits(Value* mask) {
    return emit_.CreateBitCast(mask, emit_.getIntNTy(mask->getType()->getPrimitiveSizeInBits().getFixedValue()));
  }

  Value* any_lane(Value* mask) { return mask->getType()->isVectorTy() ? emit_.CreateIsNotNull(mask_bits(mask)) : mask; }

  Value* first_lane(Value* bits) {
    Value* position = emit_.CreateBinaryIntrinsic(intrinsic::cttz, bits, emit_.getTrue());
    return emit_.CreateZExtOrTrunc(position, emit_.getInt64Ty());
  }

  void for_each_active_lane(Value* mask, llvm::function_ref<void(Value*)> body) {
    Value* active = mask_bits(mask);
    llvm::Type* type = active->getType();
    branch(emit_.CreateIsNotNull(active), [&] {
      iterate(active, llvm::ConstantInt::get(type, 0), [&](Value* rest) {
        body(first_lane(rest));
        return emit_.CreateAnd(rest, emit_.CreateSub(rest, llvm::ConstantInt::get(type, 1)));
      });
    });
  }

  void fail(const Instruction& check) {
    Value* failed = operand(check, 0);
    const auto report = [&] {
      const auto failing = [&](Value* value) {
        return value->getType()->isVectorTy() ? emit_.CreateExtractElement(value, first_lane(mask_bits(failed)))
                                              : value;
      };
      const std::array<Value*, 3> status = {emit_.getInt64(check.target), failing(operand(check, 1)),
                                            failing(operand(check, 2))};
      for (size_t field = 0; field < status.size(); ++field) {
        store_element(status[field], kernel_->getArg(kStatus), emit_.getInt64(field));
      }
      emit_.CreateRetVoid();
      emit_.SetInsertPoint(new_block("unreachable"));
    };
    branch(any_lane(failed), report, nullptr, llvm::MDBuilder(emit_.getContext()).createUnlikelyBranchWeights());
  }

  // Instructions.

  Value* operand(const Instruction& instruction, int position) const { return values_[instruction.operands[position]]; }

  Type operand_type(const Instruction& instruction, int position) const {
    return function_.instructions[instruction.operands[position]].type;
  }

  void translate_block(const ir::loop::Block& block) {
    for (const int id : block) {
      const Instruction& instruction = function_.instructions[id];
      if (source_lines_) emit_.SetCurrentDebugLocation(source_lines_->locate(instruction.origin));
      if (instruction.has_effect()) {
        perform(instruction, id);
      } else {
        values_[id] = compute(instruction);
      }
    }
  }

  // Strength reduction would otherwise take the hoisted indices apart, and put them together again inside the loop.
  void freeze_indices_used_by(const ir::loop::Block& block) {
    for (const int user : block) {
      for (const int id : function_.instructions[user].operands) {
        auto* index = llvm::dyn_cast_or_null<llvm::BinaryOperator>(values_[id]);
        if (index == nullptr || index->getType() != emit_.getInt64Ty()) continue;
        values_[id] = llvm::IRBuilder<>(index->getParent(), std::next(index->getIterator())).CreateFreeze(index);
      }
      freeze_indices_used_by(function_.instructions[user].body);
      freeze_indices_used_by(function_.instructions[user].otherwise);
    }
  }

  void perform(const Instruction& instruction, int id) {
    Value* first = operand(instruction, 0);
    const auto body = [&] { translate_block(instruction.body); };
    const auto otherwise = [&] { translate_block(instruction.otherwise); };
    switch (instruction.kind) {
      case Kind::Set: emit_.CreateStore(first, locals_[instruction.target]); break;
      case Kind::Store: store(instruction); break;
      case Kind::Prefetch: prefetch(instruction); break;
      case Kind::If: branch(any_lane(first), body, instruction.otherwise.empty() ? Body() : otherwise); break;
      case Kind::Fail: fail(instruction); break;
      case Kind::Loop:
        freeze_indices_used_by(instruction.body);
        count_to(first, [&](Value* counter) {
          values_[id] = counter;
          body();
        });
        break;
      default: ir::internal_error("a loop instruction has no translation");
    }
  }

  Value* compute(const Instruction& instruction) {
    llvm::Type* type = register_type(instruction.type);
    const auto at = [&](int position) { return operand(instruction, position); };
    switch (instruction.kind) {
      case Kind::Constant: return repeat(constant(instruction.literal), instruction.type.lanes);
      case Kind::Ramp: return ramp(instruction.type);
      case Kind::Symbol: return load_parameter(kSymbols, type, instruction.target);
      case Kind::Task: return kernel_->getArg(kTask);
      case Kind::Splat: return repeat(at(0), instruction.type.lanes);
      case Kind::Shuffle: return shuffle(at(0), at(1), instruction.picks);
      case Kind::Apply: return apply(instruction);
      case Kind::Cast: return cast(at(0), operand_type(instruction, 0).dtype, instruction.type);
      case Kind::Bitcast: return emit_.CreateBitCast(at(0), type);
      case Kind::MultiplyAdd: return emit_.CreateIntrinsic(intrinsic::fmuladd, {type}, {at(0), at(1), at(2)});
      case Kind::AddProducts:
        return add_products(instruction.literal.dtype(), instruction.type.lanes, at(0), at(1), at(2));
      case Kind::Call: return call(instruction);
      case Kind::Get: return emit_.CreateLoad(type, locals_[instruction.target]);
      case Kind::Load: return load(instruction);
      default: ir::internal_error("a loop instruction has no translation");
    }
  }

  llvm::Constant* constant(const ir::Literal& literal) {
    llvm::Type* type = element_type(literal.dtype());
    return llvm::ConstantExpr::getBitCast(emit_.getIntN(type->getScalarSizeInBits(), literal.bits()), type);
  }

  Value* repeat(Value* scalar, int lanes) { return lanes == 1 ? scalar : emit_.CreateVectorSplat(lanes, scalar); }

  Value* ramp(Type type) {
    std::vector<llvm::Constant*> lanes;
    for (int lane = 0; lane < type.lanes; ++lane) lanes.push_back(constant({type.dtype, lane}));
    return llvm::ConstantVector::get(lanes);
  }

  Value* shuffle(Value* a, Value* b, const std::vector<int>& picks) {
    const auto as_vector = [&](Value* x) { return x->getType()->isVectorTy() ? x : emit_.CreateVectorSplat(1, x); };
    Value* picked = emit_.CreateShuffleVector(as_vector(a), as_vector(b), picks);
    return picks.size() == 1 ? emit_.CreateExtractElement(picked, uint64_t{0}) : picked;
  }

  Value* apply(const Instruction& instruction) {
    Value* a = values_[instruction.operands.front()];
    Value* b = values_[instruction.operands.back()];
    if (instruction.op == Op::Select) return emit_.CreateSelect(a, operand(instruction, 1), b);
    return a->getType()->isFPOrFPVectorTy() ? apply_to_floats(instruction.op, a, b)
                                            : apply_to_integers(instruction.op, instruction.is_unsigned, a, b);
  }

  Value* apply_to_floats(Op op, Value* a, Value* b) {
    switch (op) {
      case Op::Neg: return emit_.CreateFNeg(a);
      case Op::Abs: return emit_.CreateUnaryIntrinsic(intrinsic::fabs, a);
      case Op::Floor: return emit_.CreateUnaryIntrinsic(intrinsic::floor, a);
      case Op::Ceil: return emit_.CreateUnaryIntrinsic(intrinsic::ceil, a);
      case Op::Trunc: return emit_.CreateUnaryIntrinsic(intrinsic::trunc, a);
      case Op::Round: return emit_.CreateUnaryIntrinsic(intrinsic::rint, a);
      case Op::Sqrt: return emit_.CreateUnaryIntrinsic(intrinsic::sqrt, a);
      case Op::Copysign: return emit_.CreateBinaryIntrinsic(intrinsic::copysign, a, b);
      case Op::Add: return emit_.CreateFAdd(a, b);
      case Op::Sub: return emit_.CreateFSub(a, b);
      case Op::Mul: return emit_.CreateFMul(a, b);
      // Without the fence, LLVM 22 takes a lane of 0 / 0 to be zero if it knows both operands.
      case Op::Div: return emit_.CreateArithmeticFence(emit_.CreateFDiv(a, b), a->getType());
      case Op::Eq: return emit_.CreateFCmpOEQ(a, b);
      case Op::Ne: return emit_.CreateFCmpUNE(a, b);
      case Op::Lt: return emit_.CreateFCmpOLT(a, b);
      case Op::Le: return emit_.CreateFCmpOLE(a, b);
      default: ir::internal_error("an op on floats has no translation");
    }
  }

  Value* apply_to_integers(Op op, bool is_unsigned, Value* a, Value* b) {
    switch (op) {
      case Op::Neg: return emit_.CreateNeg(a);
      case Op::Abs: return is_unsigned ? a : emit_.CreateBinaryIntrinsic(intrinsic::abs, a, emit_.getFalse());
      case Op::Not: return emit_.CreateNot(a);
      case Op::Add: return emit_.CreateAdd(a, b);
      case Op::Sub: return emit_.CreateSub(a, b);
      case Op::Mul: return emit_.CreateMul(a, b);
      case Op::Div: return is_unsigned ? emit_.CreateUDiv(a, b) : emit_.CreateSDiv(a, b);
      case Op::Rem: return is_unsigned ? emit_.CreateURem(a, b) : emit_.CreateSRem(a, b);
      case Op::Maximum: return emit_.CreateBinaryIntrinsic(is_unsigned ? intrinsic::umax : intrinsic::smax, a, b);
      case Op::Minimum: return emit_.CreateBinaryIntrinsic(is_unsigned ? intrinsic::umin : intrinsic::smin, a, b);
      case Op::And: return emit_.CreateAnd(a, b);
      case Op::Or: return emit_.CreateOr(a, b);
      case Op::Xor: return emit_.CreateXor(a, b);
      case Op::Shl: return emit_.CreateShl(a, b);
      case Op::Shr: return is_unsigned ? emit_.CreateLShr(a, b) : emit_.CreateAShr(a, b);
      case Op::Eq: return emit_.CreateICmpEQ(a, b);
      case Op::Ne: return emit_.CreateICmpNE(a, b);
      case Op::Lt: return is_unsigned ? emit_.CreateICmpULT(a, b) : emit_.CreateICmpSLT(a, b);
      case Op::Le: return is_unsigned ? emit_.CreateICmpULE(a, b) : emit_.CreateICmpSLE(a, b);
      default: ir::internal_error("an op on integers has no translation");
    }
  }

  Value* cast(Value* value, DType from, Type to) {
    llvm::Type* type = register_type(to);
    llvm::Type* half = with_lanes(emit_.getHalfTy(), to.lanes);
    if (from == DType::Float16) return emit_.CreateFPExt(emit_.CreateBitCast(value, half), type);
    // The fence keeps LLVM from joining this with a rounding from float64, for which it would call a library.
    if (to.dtype == DType::Float16)
      return emit_.CreateBitCast(emit_.CreateFPTrunc(emit_.CreateArithmeticFence(value, value->getType()), half), type);
    if (is_floating_point(from)) {
      if (is_floating_point(to.dtype)) return emit_.CreateFPCast(value, type);
      return emit_.CreateFreeze(to.dtype == DType::UInt8 ? emit_.CreateFPToUI(value, type)
                                                         : emit_.CreateFPToSI(value, type));
    }
    const bool is_signed = ir::is_signed_integer(from);
    if (!is_floating_point(to.dtype)) return emit_.CreateIntCast(value, type, is_signed);
    return is_signed ? emit_.CreateSIToFP(value, type) : emit_.CreateUIToFP(value, type);
  }

  /// One of x86's intrinsics for 4, 8 and 16 lanes. How they declare their operands depends on LLVM's release.
  Value* call_x86(const std::array<intrinsic::ID, 3>& forms, int lanes, std::vector<Value*> arguments) {
    const intrinsic::ID id = forms.at(lanes / 8);
    const llvm::FunctionType* signature = intrinsic::getType(emit_.getContext(), id);
    for (unsigned i = 0; i < arguments.size(); ++i)
      arguments[i] = emit_.CreateBitCast(arguments[i], signature->getParamType(i));
    return emit_.CreateIntrinsic(signature->getReturnType(), id, arguments);
  }

  int most_product_lanes(DType elements) const {
    const ProductLanes& most = options_.product_lanes;
    if (elements == DType::BFloat16) return most.bfloat16;
    return elements == DType::Int16 ? std::max(most.vnni, most.pmaddwd) : most.vnni;
  }

  // Bytes never go through pmaddubsw, whose sums saturate.
  Value* add_products(DType elements, int lanes, Value* a, Value* b, Value* c) {
    using namespace llvm::Intrinsic;
    const int most = most_product_lanes(elements);
    if (most == 0 || lanes < 4) return add_products_in_turn(elements, a, b, c);
    if (lanes > most) {
      const auto half = [&](int first) {
        const auto of = [&](Value* whole) { return emit_.CreateShuffleVector(whole, counting(first, lanes / 2)); };
        return add_products(elements, lanes / 2, of(a), of(b), of(c));
      };
      Value* low = half(0);
      return emit_.CreateShuffleVector(low, half(lanes / 2), counting(0, lanes));
    }
    if (elements == DType::UInt8)
      return call_x86({x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256, x86_avx512_vpdpbusd_512}, lanes, {c, a, b});
    if (elements == DType::BFloat16) {
      return call_x86({x86_avx512bf16_dpbf16ps_128, x86_avx512bf16_dpbf16ps_256, x86_avx512bf16_dpbf16ps_512}, lanes,
                      {c, a, b});
    }
    if (lanes <= options_.product_lanes.vnni)
      return call_x86({x86_avx512_vpdpwssd_128, x86_avx512_vpdpwssd_256, x86_avx512_vpdpwssd_512}, lanes, {c, a, b});
    return emit_.CreateAdd(c, call_x86({x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512}, lanes, {a, b}));
  }

  /// From the last element of a group to the first, as x86 adds those of bfloat16.
  Value* add_products_in_turn(DType elements, Value* a, Value* b, Value* sum) {
    const int bits = 8 * element_size(elements);
    for (int above = 0; above < 32; above += bits) {
      const auto element = [&](Value* words, bool is_unsigned) {
        Value* top = emit_.CreateShl(words, above);
        if (elements == DType::BFloat16) return emit_.CreateBitCast(emit_.CreateAnd(top, 0xffff0000), sum->getType());
        return is_unsigned ? emit_.CreateLShr(top, 32 - bits) : emit_.CreateAShr(top, 32 - bits);
      };
      Value* left = element(a, elements == DType::UInt8);
      Value* right = element(b, false);
      sum = elements == DType::BFloat16
                ? emit_.CreateIntrinsic(intrinsic::fmuladd, {sum->getType()}, {left, right, sum})
                : emit_.CreateAdd(sum, emit_.CreateMul(left, right));
    }
    return sum;
  }

  // A loop over the lanes is as quick as a call for each, which would spill the vectors too, and far shorter.
  Value* call(const Instruction& instruction) {
    llvm::Type* element = element_type(instruction.type.dtype);
    const std::vector<llvm::Type*> parameters(instruction.operands.size(), element);
    const llvm::FunctionCallee callee =
        module_.getOrInsertFunction(instruction.callee, llvm::FunctionType::get(element, parameters, false));
    std::vector<Value*> arguments;
    for (const int id : instruction.operands) arguments.push_back(values_[id]);
    if (instruction.type.lanes == 1) return emit_.CreateCall(callee, arguments);

    std::vector<Value*> slots;
    for (Value* argument : arguments) slots.push_back(spill(argument, static_cast<int>(slots.size())));
    count_to(emit_.getInt64(instruction.type.lanes), [&](Value* lane) {
      for (size_t i = 0; i < slots.size(); ++i) arguments[i] = load_element(element, slots[i], lane);
      store_element(emit_.CreateCall(callee, arguments), slots.front(), lane);
    });
    return reload(register_type(instruction.type), slots.front());
  }

  // Memory. Gather instructions are never used: on most CPUs they are no quicker than a load for each lane. Where the
  // machine has no masked access, LLVM would emit a branch for each lane; a loop over the lanes compiles much sooner.

  struct Access {
    llvm::Type* type;  // of all the lanes in memory
    llvm::Type* element;
    llvm::Align alignment;
    int lanes;
    Value* base;     // the first lane's address, or what `indices` count from
    Value* indices;  // null if the lanes are `stride` apart
    Value* stride;
    Value* mask;
    bool contiguous;
  };

  Access describe(const Instruction& instruction) {
    llvm::Type* type = memory_type(instruction.type);
    Access access{
        .type = type,
        .element = type->getScalarType(),
        .alignment = llvm::Align(element_size(instruction.type.dtype)),
        .lanes = instruction.type.lanes,
        .base = instruction.target == Instruction::kScratch ? kernel_->getArg(kScratch) : buffers_[instruction.target],
        .indices = operand(instruction, Instruction::kIndex),
        .stride = operand(instruction, Instruction::kStride),
        .mask = operand(instruction, Instruction::kMask)};
    if (!access.indices->getType()->isVectorTy()) {
      access.base = emit_.CreateGEP(access.element, access.base, std::exchange(access.indices, nullptr));
      access.contiguous = access.lanes == 1 || access.stride == emit_.getInt64(1);
    }
    if (instruction.offset != 0)
      access.base = emit_.CreateConstGEP1_64(access.element, access.base, instruction.offset);
    return access;
  }

  bool has_masked_instruction(const Access& access) const {
    const int smallest = options_.smallest_masked_element;
    return access.contiguous && smallest != 0 && static_cast<int>(access.alignment.value()) >= smallest;
  }

  Value* lane_address(const Access& access, int lane) {
    Value* index = access.indices != nullptr ? emit_.CreateExtractElement(access.indices, lane)
                                             : emit_.CreateMul(access.stride, emit_.getInt64(lane));
    return emit_.CreateGEP(access.element, access.base, index);
  }

  void for_each_active_address(const Access& access, llvm::function_ref<void(Value* lane, Value* index)> body) {
    Value* indices = access.indices != nullptr ? spill(access.indices, 1) : nullptr;
    for_each_active_lane(access.mask, [&](Value* lane) {
      body(lane,
           indices != nullptr ? load_element(emit_.getInt64Ty(), indices, lane) : emit_.CreateMul(access.stride, lane));
    });
  }

  /// Calls `leading` with a number of lanes if just those at the start are known to be on, and else `some`.
  void split_by_mask(const Access& access, llvm::function_ref<void(int)> leading, Body some) {
    const auto all = [&] { leading(access.lanes); };
    if (!access.mask->getType()->isVectorTy()) return branch(access.mask, all);
    if (const auto count = leading_lanes(access.mask, access.lanes)) {
      if (*count > 0) leading(*count);
      return;
    }
    if (!access.contiguous || has_masked_instruction(access)) return some();
    Value* bits = mask_bits(access.mask);
    branch(emit_.CreateICmpEQ(bits, llvm::Constant::getAllOnesValue(bits->getType())), all, some);
  }

  /// Loads whole vectors and picks the lanes out. The last vector ends at the last lane, so nothing beyond it is read.
  Value* load_interleaved(const Access& access, int stride) {
    const int last_start = (access.lanes - 1) * (stride - 1);
    Value* picked = llvm::Constant::getNullValue(access.type);
    for (int next = 0; next < access.lanes;) {
      const int start = std::min(next * stride, last_start);
      std::vector<int> picks = counting(0, access.lanes);
      for (; next < access.lanes && next * stride < start + access.lanes; ++next)
        picks[next] = access.lanes + next * stride - start;
      Value* address = emit_.CreateConstGEP1_64(access.element, access.base, start);
      picked = shuffle(picked, emit_.CreateAlignedLoad(access.type, address, access.alignment), picks);
    }
    return picked;
  }

  Value* load_leading(const Access& access, int count) {
    if (access.contiguous && count == access.lanes) {
      return emit_.CreateAlignedLoad(access.type, access.base, access.alignment);
    }
    if (access.contiguous) {
      llvm::Type* part = llvm::FixedVectorType::get(access.element, count);
      std::vector<int> picks(access.lanes, count);
      std::iota(picks.begin(), picks.begin() + count, 0);
      return shuffle(emit_.CreateAlignedLoad(part, access.base, access.alignment), llvm::Constant::getNullValue(part),
                     picks);
    }
    if (const auto* stride = llvm::dyn_cast_or_null<llvm::ConstantInt>(access.indices ? nullptr : access.stride);
        stride != nullptr && count == access.lanes && stride->getZExtValue() - 1 < kLongestShuffledStride) {
      return load_interleaved(access, static_cast<int>(stride->getZExtValue()));
    }
    Value* vector = llvm::Constant::getNullValue(access.type);
    for (int lane = 0; lane < count; ++lane) {
      vector = emit_.CreateInsertElement(vector, emit_.CreateLoad(access.element, lane_address(access, lane)), lane);
    }
    return vector;
  }

  Value* load_some(const Access& access) {
    Value* zeros = llvm::Constant::getNullValue(access.type);
    if (has_masked_instruction(access)) {
      return emit_.CreateMaskedLoad(access.type, access.base, access.alignment, access.mask, zeros);
    }
    Value* slot = spill(zeros, 0);
    for_each_active_address(access, [&](Value* lane, Value* index) {
      store_element(load_element(access.element, access.base, index), slot, lane);
    });
    return reload(access.type, slot);
  }

  Value* load(const Instruction& instruction) {
    const Access access = describe(instruction);
    Value* loaded = nullptr;
    if (access.mask == emit_.getTrue()) {
      loaded = load_leading(access, access.lanes);
    } else {
      Value* result = variable(access.type);
      emit_.CreateStore(llvm::Constant::getNullValue(access.type), result);
      split_by_mask(
          access, [&](int count) { emit_.CreateStore(load_leading(access, count), result); },
          [&] { emit_.CreateStore(load_some(access), result); });
      loaded = emit_.CreateLoad(access.type, result);
    }
    return instruction.type.dtype == DType::Bool ? emit_.CreateIsNotNull(loaded) : loaded;
  }

  void store_leading(const Access& access, Value* value, int count) {
    if (!access.contiguous) {
      for (int lane = 0; lane < count; ++lane) {
        emit_.CreateStore(emit_.CreateExtractElement(value, lane), lane_address(access, lane));
      }
      return;
    }
    emit_.CreateAlignedStore(count == access.lanes ? value : shuffle(value, value, counting(0, count)), access.base,
                             access.alignment);
  }

  void store_some(const Access& access, Value* value) {
    if (has_masked_instruction(access)) {
      emit_.CreateMaskedStore(value, access.base, access.alignment, access.mask);
      return;
    }
    Value* slot = spill(value, 0);
    for_each_active_address(access, [&](Value* lane, Value* index) {
      store_element(load_element(access.element, slot, lane), access.base, index);
    });
  }

  void store(const Instruction& instruction) {
    const Access access = describe(instruction);
    Value* value = operand(instruction, Instruction::kStored);
    if (instruction.type.dtype == DType::Bool) value = emit_.CreateZExt(value, access.type);
    split_by_mask(access, [&](int count) { store_leading(access, value, count); }, [&] { store_some(access, value); });
  }

  void prefetch(const Instruction& instruction) {
    Value* for_reading = emit_.getInt32(0);
    Value* into_second_level = emit_.getInt32(2);
    Value* as_data = emit_.getInt32(1);
    emit_.CreateIntrinsic(intrinsic::prefetch, {emit_.getPtrTy()},
                          {describe(instruction).base, for_reading, into_second_level, as_data});
  }

  static constexpr uint64_t kLongestShuffledStride = 4;
  /// What the stack has anyway, so that no register goes to realigning it.
  static constexpr llvm::Align kSpillAlignment = llvm::Align::Constant<16>();

  const ir::loop::Function& function_;
  const TranslateOptions& options_;
  llvm::Module& module_;
  llvm::IRBuilder<> emit_;
  llvm::Function* kernel_ = nullptr;
  std::optional<SourceLines> source_lines_;
  std::vector<Value*> values_;  // by instruction
  std::vector<Value*> buffers_;
  std::vector<Value*> locals_;
  std::vector<llvm::AllocaInst*> variables_;
  std::map<std::pair<llvm::Type*, int>, Value*> spill_slots_;
};

}  // namespace

void translate(const ir::loop::Function& function, const TranslateOptions& options, llvm::Module& module) {
  Translator(function, options, module).run();
}

}  // namespace hagane::codegen::cpu
