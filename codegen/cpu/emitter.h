#pragma once

#include <llvm/IR/IRBuilder.h>

#include <map>
#include <numeric>

#include "ir/loop.h"

namespace hagane::codegen::cpu {

inline std::vector<int> counting(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// LLVM's builder for one function, with Loop IR's types, structured control, and loops over the lanes of a vector.
class Emitter : public llvm::IRBuilder<> {
 public:
  using Body = llvm::function_ref<void()>;

  explicit Emitter(llvm::Function& function) : IRBuilder(function.getContext()), function_(function) {
    SetInsertPoint(new_block("entry"));
  }

  // Types. The 16-bit floats are carried as their bits, and a bool is an i1 in a register but a byte in memory.

  llvm::Type* element_type(DType dtype) {
    if (dtype == DType::Float32) return getFloatTy();
    if (dtype == DType::Float64) return getDoubleTy();
    return getIntNTy(dtype == DType::Bool ? 1 : 8 * element_size(dtype));
  }

  static llvm::Type* with_lanes(llvm::Type* element, int lanes) {
    return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
  }

  llvm::Type* register_type(ir::loop::Type type) { return with_lanes(element_type(type.dtype), type.lanes); }

  llvm::Type* memory_type(ir::loop::Type type) {
    return register_type({type.dtype == DType::Bool ? DType::UInt8 : type.dtype, type.lanes});
  }

  // The stack.

  /// A slot that ends up in registers.
  llvm::AllocaInst* variable(llvm::Type* type) { return variables_.emplace_back(allocate(type)); }

  /// Puts a vector where a loop can index its lanes. The slot is shared with every other use of this `role`.
  llvm::Value* spill(llvm::Value* vector, int role) {
    llvm::Value*& slot = spill_slots_[{vector->getType(), role}];
    if (slot == nullptr) {
      llvm::AllocaInst* fresh = allocate(vector->getType());
      fresh->setAlignment(kSpillAlignment);
      slot = fresh;
    }
    CreateAlignedStore(vector, slot, kSpillAlignment);
    return slot;
  }

  llvm::Value* reload(llvm::Type* type, llvm::Value* slot) { return CreateAlignedLoad(type, slot, kSpillAlignment); }

  llvm::Value* load_element(llvm::Type* type, llvm::Value* array, llvm::Value* index) {
    return CreateLoad(type, CreateGEP(type, array, index));
  }

  void store_element(llvm::Value* value, llvm::Value* array, llvm::Value* index) {
    CreateStore(value, CreateGEP(value->getType(), array, index));
  }

  llvm::ArrayRef<llvm::AllocaInst*> variables() const { return variables_; }

  // Control.

  llvm::BasicBlock* new_block(const char* name) { return llvm::BasicBlock::Create(getContext(), name, &function_); }

  void branch(llvm::Value* condition, Body body, Body otherwise = nullptr, llvm::MDNode* weights = nullptr) {
    if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) {
      if (const Body taken = known->isOne() ? body : otherwise) taken();
      return;
    }
    llvm::BasicBlock* then_block = new_block("then");
    llvm::BasicBlock* join = new_block("join");
    llvm::BasicBlock* else_block = otherwise ? new_block("else") : join;
    CreateCondBr(condition, then_block, else_block, weights);
    for (const auto& [block, arm] : {std::pair(then_block, body), std::pair(else_block, otherwise)}) {
      if (!arm) continue;
      continue_in(block);
      arm();
      CreateBr(join);
    }
    continue_in(join);
  }

  void count_to(llvm::Value* extent, llvm::function_ref<void(llvm::Value*)> body) {
    branch(CreateICmpSGT(extent, getInt64(0)), [&] {
      iterate(getInt64(0), extent, [&](llvm::Value* counter) {
        body(counter);
        return CreateAdd(counter, getInt64(1), "", /*HasNUW=*/true, /*HasNSW=*/true);
      });
    });
  }

  // Lanes.

  llvm::Value* shuffle(llvm::Value* a, llvm::Value* b, const std::vector<int>& picks) {
    const auto as_vector = [&](llvm::Value* x) { return x->getType()->isVectorTy() ? x : CreateVectorSplat(1, x); };
    llvm::Value* picked = CreateShuffleVector(as_vector(a), as_vector(b), picks);
    return picks.size() == 1 ? CreateExtractElement(picked, uint64_t{0}) : picked;
  }

  /// An integer with one bit for each lane.
  llvm::Value* mask_bits(llvm::Value* mask) {
    return CreateBitCast(mask, getIntNTy(mask->getType()->getPrimitiveSizeInBits().getFixedValue()));
  }

  llvm::Value* any_lane(llvm::Value* mask) {
    return mask->getType()->isVectorTy() ? CreateIsNotNull(mask_bits(mask)) : mask;
  }

  llvm::Value* first_lane(llvm::Value* bits) {
    llvm::Value* position = CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits, getTrue());
    return CreateZExtOrTrunc(position, getInt64Ty());
  }

  void for_each_active_lane(llvm::Value* mask, llvm::function_ref<void(llvm::Value*)> body) {
    llvm::Value* active = mask_bits(mask);
    llvm::Type* type = active->getType();
    branch(CreateIsNotNull(active), [&] {
      iterate(active, llvm::ConstantInt::get(type, 0), [&](llvm::Value* rest) {
        body(first_lane(rest));
        return CreateAnd(rest, CreateSub(rest, llvm::ConstantInt::get(type, 1)));
      });
    });
  }

 private:
  llvm::AllocaInst* allocate(llvm::Type* type) {
    llvm::BasicBlock& entry = function_.getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  void continue_in(llvm::BasicBlock* block) {
    if (block != &function_.back()) block->moveAfter(&function_.back());
    SetInsertPoint(block);
  }

  /// Runs `step` on `first` and on what it returns, until that is `last`.
  void iterate(llvm::Value* first, llvm::Value* last, llvm::function_ref<llvm::Value*(llvm::Value*)> step) {
    llvm::BasicBlock* before = GetInsertBlock();
    llvm::BasicBlock* head = new_block("loop");
    CreateBr(head);
    SetInsertPoint(head);
    llvm::PHINode* state = CreatePHI(first->getType(), 2);
    llvm::Value* next = step(state);
    state->addIncoming(first, before);
    state->addIncoming(next, GetInsertBlock());
    llvm::BasicBlock* done = new_block("done");
    CreateCondBr(CreateICmpNE(next, last), head, done);
    SetInsertPoint(done);
  }

  /// What the stack has anyway, so that no register goes to realigning it.
  static constexpr llvm::Align kSpillAlignment = llvm::Align::Constant<16>();

  llvm::Function& function_;
  std::vector<llvm::AllocaInst*> variables_;
  std::map<std::pair<llvm::Type*, int>, llvm::Value*> spill_slots_;
};

}  // namespace hagane::codegen::cpu
