#pragma once

#include "codegen/cpu/emitter.h"

namespace hagane::codegen::cpu {

/// A Load, Store or Prefetch of Loop IR, as the cheapest instructions that its strides and its mask allow.
///
/// Gather instructions are never used: on most CPUs they are no quicker than a load for each lane. Where the machine
/// has no masked access, LLVM would emit a branch for each lane; a loop over the lanes compiles much sooner.
class Access {
 public:
  struct Operands {
    llvm::Value* memory;
    llvm::Value* index;
    llvm::Value* stride;
    llvm::Value* mask;
  };

  /// `smallest_masked_element` is that of TranslateOptions.
  Access(Emitter& emit, const ir::loop::Instruction& instruction, const Operands& operands,
         int smallest_masked_element);

  llvm::Value* load() const;
  void store(llvm::Value* value) const;
  void prefetch() const;

 private:
  llvm::Value* lane_address(int lane) const;
  void for_each_active_address(llvm::function_ref<void(llvm::Value* lane, llvm::Value* index)> body) const;
  void split_by_mask(llvm::function_ref<void(int)> leading, Emitter::Body some) const;
  llvm::Value* load_interleaved(int stride) const;
  llvm::Value* load_leading(int count) const;
  llvm::Value* load_some() const;
  void store_leading(llvm::Value* value, int count) const;
  void store_some(llvm::Value* value) const;

  Emitter& emit_;
  bool holds_bools_;
  int lanes_;
  llvm::Type* type_;  // of all the lanes in memory
  llvm::Type* element_;
  llvm::Align alignment_;
  llvm::Value* base_;     // the first lane's address, or what `indices_` count from
  llvm::Value* indices_;  // null if the lanes are `stride_` apart
  llvm::Value* stride_;
  llvm::Value* mask_;
  bool contiguous_ = false;
  bool has_masked_instruction_ = false;
};

}  // namespace hagane::codegen::cpu
