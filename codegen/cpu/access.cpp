#include "codegen/cpu/access.h"

#include <utility>

namespace hagane::codegen::cpu {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr uint64_t kLongestShuffledStride = 4;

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

}  // namespace

Access::Access(Emitter& emit, const ir::loop::Instruction& instruction, const Operands& operands,
               int smallest_masked_element)
    : emit_(emit),
      holds_bools_(instruction.type.dtype == DType::Bool),
      lanes_(instruction.type.lanes),
      type_(emit.memory_type(instruction.type)),
      element_(type_->getScalarType()),
      alignment_(element_size(instruction.type.dtype)),
      base_(operands.memory),
      indices_(operands.index),
      stride_(operands.stride),
      mask_(operands.mask) {
  if (!indices_->getType()->isVectorTy()) {
    base_ = emit.CreateGEP(element_, base_, std::exchange(indices_, nullptr));
    contiguous_ = lanes_ == 1 || stride_ == emit.getInt64(1);
  }
  if (instruction.offset != 0) base_ = emit.CreateConstGEP1_64(element_, base_, instruction.offset);
  has_masked_instruction_ =
      contiguous_ && smallest_masked_element != 0 && element_size(instruction.type.dtype) >= smallest_masked_element;
}

Value* Access::lane_address(int lane) const {
  Value* index =
      indices_ != nullptr ? emit_.CreateExtractElement(indices_, lane) : emit_.CreateMul(stride_, emit_.getInt64(lane));
  return emit_.CreateGEP(element_, base_, index);
}

void Access::for_each_active_address(llvm::function_ref<void(Value* lane, Value* index)> body) const {
  Value* indices = indices_ != nullptr ? emit_.spill(indices_, 1) : nullptr;
  emit_.for_each_active_lane(mask_, [&](Value* lane) {
    body(lane,
         indices != nullptr ? emit_.load_element(emit_.getInt64Ty(), indices, lane) : emit_.CreateMul(stride_, lane));
  });
}

/// Calls `leading` with a number of lanes if just those at the start are known to be on, and else `some`.
void Access::split_by_mask(llvm::function_ref<void(int)> leading, Emitter::Body some) const {
  const auto all = [&] { leading(lanes_); };
  if (!mask_->getType()->isVectorTy()) return emit_.branch(mask_, all);
  if (const auto count = leading_lanes(mask_, lanes_)) {
    if (*count > 0) leading(*count);
    return;
  }
  if (!contiguous_ || has_masked_instruction_) return some();
  Value* bits = emit_.mask_bits(mask_);
  emit_.branch(emit_.CreateICmpEQ(bits, llvm::Constant::getAllOnesValue(bits->getType())), all, some);
}

/// Loads whole vectors and picks the lanes out. The last vector ends at the last lane, so nothing beyond it is read.
Value* Access::load_interleaved(int stride) const {
  const int last_start = (lanes_ - 1) * (stride - 1);
  Value* picked = llvm::Constant::getNullValue(type_);
  for (int next = 0; next < lanes_;) {
    const int start = std::min(next * stride, last_start);
    std::vector<int> picks = counting(0, lanes_);
    for (; next < lanes_ && next * stride < start + lanes_; ++next) picks[next] = lanes_ + next * stride - start;
    Value* address = emit_.CreateConstGEP1_64(element_, base_, start);
    picked = emit_.shuffle(picked, emit_.CreateAlignedLoad(type_, address, alignment_), picks);
  }
  return picked;
}

Value* Access::load_leading(int count) const {
  if (contiguous_ && count == lanes_) {
    return emit_.CreateAlignedLoad(type_, base_, alignment_);
  }
  if (contiguous_) {
    llvm::Type* part = llvm::FixedVectorType::get(element_, count);
    std::vector<int> picks(lanes_, count);
    std::iota(picks.begin(), picks.begin() + count, 0);
    return emit_.shuffle(emit_.CreateAlignedLoad(part, base_, alignment_), llvm::Constant::getNullValue(part), picks);
  }
  if (const auto* stride = llvm::dyn_cast_or_null<llvm::ConstantInt>(indices_ ? nullptr : stride_);
      stride != nullptr && count == lanes_ && stride->getZExtValue() - 1 < kLongestShuffledStride) {
    return load_interleaved(static_cast<int>(stride->getZExtValue()));
  }
  Value* vector = llvm::Constant::getNullValue(type_);
  for (int lane = 0; lane < count; ++lane) {
    vector = emit_.CreateInsertElement(vector, emit_.CreateLoad(element_, lane_address(lane)), lane);
  }
  return vector;
}

Value* Access::load_some() const {
  Value* zeros = llvm::Constant::getNullValue(type_);
  if (has_masked_instruction_) {
    return emit_.CreateMaskedLoad(type_, base_, alignment_, mask_, zeros);
  }
  Value* slot = emit_.spill(zeros, 0);
  for_each_active_address(
      [&](Value* lane, Value* index) { emit_.store_element(emit_.load_element(element_, base_, index), slot, lane); });
  return emit_.reload(type_, slot);
}

Value* Access::load() const {
  Value* loaded = nullptr;
  if (mask_ == emit_.getTrue()) {
    loaded = load_leading(lanes_);
  } else {
    Value* result = emit_.variable(type_);
    emit_.CreateStore(llvm::Constant::getNullValue(type_), result);
    split_by_mask([&](int count) { emit_.CreateStore(load_leading(count), result); },
                  [&] { emit_.CreateStore(load_some(), result); });
    loaded = emit_.CreateLoad(type_, result);
  }
  return holds_bools_ ? emit_.CreateIsNotNull(loaded) : loaded;
}

void Access::store_leading(Value* value, int count) const {
  if (!contiguous_) {
    for (int lane = 0; lane < count; ++lane) {
      emit_.CreateStore(emit_.CreateExtractElement(value, lane), lane_address(lane));
    }
    return;
  }
  emit_.CreateAlignedStore(count == lanes_ ? value : emit_.shuffle(value, value, counting(0, count)), base_,
                           alignment_);
}

void Access::store_some(Value* value) const {
  if (has_masked_instruction_) {
    emit_.CreateMaskedStore(value, base_, alignment_, mask_);
    return;
  }
  Value* slot = emit_.spill(value, 0);
  for_each_active_address(
      [&](Value* lane, Value* index) { emit_.store_element(emit_.load_element(element_, slot, lane), base_, index); });
}

void Access::store(Value* value) const {
  if (holds_bools_) value = emit_.CreateZExt(value, type_);
  split_by_mask([&](int count) { store_leading(value, count); }, [&] { store_some(value); });
}

void Access::prefetch() const {
  Value* for_reading = emit_.getInt32(0);
  Value* into_second_level = emit_.getInt32(2);
  Value* as_data = emit_.getInt32(1);
  emit_.CreateIntrinsic(intrinsic::prefetch, {emit_.getPtrTy()}, {base_, for_reading, into_second_level, as_data});
}

}  // namespace hagane::codegen::cpu
