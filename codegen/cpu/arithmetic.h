// Loop IR's operations on values in registers, as LLVM instructions.
#pragma once

#include "codegen/cpu/emitter.h"
#include "codegen/cpu/translate.h"

namespace hagane::codegen::cpu {

/// An op with one operand is given it twice.
llvm::Value* apply_to_floats(Emitter& emit, ir::Op op, llvm::Value* a, llvm::Value* b);
llvm::Value* apply_to_integers(Emitter& emit, ir::Op op, bool is_unsigned, llvm::Value* a, llvm::Value* b);

llvm::Value* convert(Emitter& emit, llvm::Value* value, DType from, ir::loop::Type to);

/// Loop IR's AddProducts, with the machine's instruction if it has one.
llvm::Value* add_products(Emitter& emit, const ProductLanes& machine, DType elements, int lanes, llvm::Value* a,
                          llvm::Value* b, llvm::Value* c);

}  // namespace hagane::codegen::cpu
