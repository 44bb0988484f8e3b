#include "codegen/cpu/translate.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "codegen/cpu/access.h"
#include "codegen/cpu/arithmetic.h"
#include "codegen/cpu/source_lines.h"

namespace hagane::codegen::cpu {
namespace {

using ir::Op;
using ir::loop::Instruction;
using ir::loop::Type;
using llvm::Value;
using Kind = Instruction::Kind;
namespace intrinsic = llvm::Intrinsic;

/// The parameters of a runtime::KernelFunction.
enum Parameter : uint8_t { kBuffers, kSymbols, kTask, kScratch, kStatus };

llvm::Function& declare_kernel(llvm::Module& module) {
  llvm::IRBuilder<> types(module.getContext());
  llvm::Type* pointer = types.getPtrTy();
  auto* signature =
      llvm::FunctionType::get(types.getVoidTy(), {pointer, pointer, types.getInt64Ty(), pointer, pointer}, false);
  llvm::Function* kernel = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, kKernelSymbol, module);
  kernel->setDoesNotThrow();
  const std::array names = {"buffers", "symbols", "task", "scratch", "status"};
  for (llvm::Argument& argument : kernel->args()) argument.setName(names.at(argument.getArgNo()));
  return *kernel;
}

class Translator {
 public:
  Translator(const ir::loop::Function& function, const TranslateOptions& options, llvm::Function& kernel)
      : function_(function), options_(options), kernel_(kernel), emit_(kernel), values_(function.instructions.size()) {
    if (options.source_lines) source_lines_.emplace(kernel);
  }

  void run() {
    for (int buffer = 0; buffer < std::ssize(function_.buffers); ++buffer)
      buffers_.push_back(load_parameter(kBuffers, emit_.getPtrTy(), buffer));
    for (const Type type : function_.locals) locals_.push_back(emit_.variable(emit_.register_type(type)));
    translate_block(function_.body);
    emit_.CreateRetVoid();

    llvm::DominatorTree dominators(kernel_);
    llvm::PromoteMemToReg(emit_.variables(), dominators);
  }

 private:
  Value* load_parameter(Parameter array, llvm::Type* type, int position) {
    return emit_.load_element(type, kernel_.getArg(array), emit_.getInt64(position));
  }

  void fail(const Instruction& check) {
    Value* failed = operand(check, 0);
    const auto report = [&] {
      const auto failing = [&](Value* value) {
        return value->getType()->isVectorTy()
                   ? emit_.CreateExtractElement(value, emit_.first_lane(emit_.mask_bits(failed)))
                   : value;
      };
      const std::array<Value*, 3> status = {emit_.getInt64(check.target), failing(operand(check, 1)),
                                            failing(operand(check, 2))};
      for (size_t field = 0; field < status.size(); ++field) {
        emit_.store_element(status[field], kernel_.getArg(kStatus), emit_.getInt64(field));
      }
      emit_.CreateRetVoid();
      emit_.SetInsertPoint(emit_.new_block("unreachable"));
    };
    emit_.branch(emit_.any_lane(failed), report, nullptr,
                 llvm::MDBuilder(emit_.getContext()).createUnlikelyBranchWeights());
  }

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
      case Kind::Store: access(instruction).store(operand(instruction, Instruction::kStored)); break;
      case Kind::Prefetch: access(instruction).prefetch(); break;
      case Kind::If:
        emit_.branch(emit_.any_lane(first), body, instruction.otherwise.empty() ? Emitter::Body() : otherwise);
        break;
      case Kind::Fail: fail(instruction); break;
      case Kind::Loop:
        freeze_indices_used_by(instruction.body);
        emit_.count_to(first, [&](Value* counter) {
          values_[id] = counter;
          body();
        });
        break;
      default: ir::internal_error("a loop instruction has no translation");
    }
  }

  Value* compute(const Instruction& instruction) {
    llvm::Type* type = emit_.register_type(instruction.type);
    const auto at = [&](int position) { return operand(instruction, position); };
    switch (instruction.kind) {
      case Kind::Constant: return repeat(constant(instruction.literal), instruction.type.lanes);
      case Kind::Ramp: return ramp(instruction.type);
      case Kind::Symbol: return load_parameter(kSymbols, type, instruction.target);
      case Kind::Task: return kernel_.getArg(kTask);
      case Kind::Splat: return repeat(at(0), instruction.type.lanes);
      case Kind::Shuffle: return emit_.shuffle(at(0), at(1), instruction.picks);
      case Kind::Apply: return apply(instruction);
      case Kind::Cast: return convert(emit_, at(0), operand_type(instruction, 0).dtype, instruction.type);
      case Kind::Bitcast: return emit_.CreateBitCast(at(0), type);
      case Kind::MultiplyAdd: return emit_.CreateIntrinsic(intrinsic::fmuladd, {type}, {at(0), at(1), at(2)});
      case Kind::AddProducts:
        return add_products(emit_, options_.product_lanes, instruction.literal.dtype(), instruction.type.lanes, at(0),
                            at(1), at(2));
      case Kind::Call: return call(instruction);
      case Kind::Get: return emit_.CreateLoad(type, locals_[instruction.target]);
      case Kind::Load: return access(instruction).load();
      default: ir::internal_error("a loop instruction has no translation");
    }
  }

  llvm::Constant* constant(const ir::Literal& literal) {
    llvm::Type* type = emit_.element_type(literal.dtype());
    return llvm::ConstantExpr::getBitCast(emit_.getIntN(type->getScalarSizeInBits(), literal.bits()), type);
  }

  Value* repeat(Value* scalar, int lanes) { return lanes == 1 ? scalar : emit_.CreateVectorSplat(lanes, scalar); }

  Value* ramp(Type type) {
    std::vector<llvm::Constant*> lanes;
    for (int lane = 0; lane < type.lanes; ++lane) lanes.push_back(constant({type.dtype, lane}));
    return llvm::ConstantVector::get(lanes);
  }

  Value* apply(const Instruction& instruction) {
    Value* a = values_[instruction.operands.front()];
    Value* b = values_[instruction.operands.back()];
    if (instruction.op == Op::Select) return emit_.CreateSelect(a, operand(instruction, 1), b);
    return a->getType()->isFPOrFPVectorTy() ? apply_to_floats(emit_, instruction.op, a, b)
                                            : apply_to_integers(emit_, instruction.op, instruction.is_unsigned, a, b);
  }

  // A loop over the lanes is as quick as a call for each, which would spill the vectors too, and far shorter.
  Value* call(const Instruction& instruction) {
    llvm::Type* element = emit_.element_type(instruction.type.dtype);
    const std::vector<llvm::Type*> parameters(instruction.operands.size(), element);
    const llvm::FunctionCallee callee = kernel_.getParent()->getOrInsertFunction(
        instruction.callee, llvm::FunctionType::get(element, parameters, false));
    std::vector<Value*> arguments;
    for (const int id : instruction.operands) arguments.push_back(values_[id]);
    if (instruction.type.lanes == 1) return emit_.CreateCall(callee, arguments);

    std::vector<Value*> slots;
    for (Value* argument : arguments) slots.push_back(emit_.spill(argument, static_cast<int>(slots.size())));
    emit_.count_to(emit_.getInt64(instruction.type.lanes), [&](Value* lane) {
      for (size_t i = 0; i < slots.size(); ++i) arguments[i] = emit_.load_element(element, slots[i], lane);
      emit_.store_element(emit_.CreateCall(callee, arguments), slots.front(), lane);
    });
    return emit_.reload(emit_.register_type(instruction.type), slots.front());
  }

  Access access(const Instruction& instruction) {
    const Access::Operands operands = {
        .memory = instruction.target == Instruction::kScratch ? kernel_.getArg(kScratch) : buffers_[instruction.target],
        .index = operand(instruction, Instruction::kIndex),
        .stride = operand(instruction, Instruction::kStride),
        .mask = operand(instruction, Instruction::kMask)};
    return {emit_, instruction, operands, options_.smallest_masked_element};
  }

  const ir::loop::Function& function_;
  const TranslateOptions& options_;
  llvm::Function& kernel_;
  Emitter emit_;
  std::optional<SourceLines> source_lines_;
  std::vector<Value*> values_;  // by instruction
  std::vector<Value*> buffers_;
  std::vector<Value*> locals_;
};

}  // namespace

void translate(const ir::loop::Function& function, const TranslateOptions& options, llvm::Module& module) {
  Translator(function, options, declare_kernel(module)).run();
}

}  // namespace hagane::codegen::cpu
