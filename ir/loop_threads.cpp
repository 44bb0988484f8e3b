// The part of the Builder through which the threads of a GPU work together.
#include "ir/loop_builder.h"

namespace hagane::ir::loop {

Expr Builder::thread() { return variable(hoist({.kind = Kind::Thread}), function_.threads); }

Expr Builder::round(const Expr& rounds) {
  function_.rounds = rounds;
  return variable(hoist({.kind = Kind::Round}), rounds);
}

void Builder::barrier() { append({.kind = Kind::Barrier}); }

Value Builder::exchange(Value value, Value thread) {
  return append({.kind = Kind::Exchange, .type = value.type, .operands = {value.id, thread.id}});
}

void Builder::update(Op op, Memory memory, const Expr& index, Value value, Value mask) {
  Instruction update = access(Kind::Update, memory, index, value.type.lanes, mask);
  update.op = op;
  update.operands.push_back(splat(value, update.type.lanes).id);
  append(std::move(update));
}

void Builder::copy_async(Memory scratch, const Expr& place, Memory buffer, const Expr& index, int lanes, Value mask) {
  const Region& region = regions_[scratch.id];
  ensure(region.target == Instruction::kScratch && scratch.dtype == buffer.dtype, "a copy does not go to scratch");
  Instruction copy = access(Kind::Copy, buffer, index, lanes, mask);
  copy.operands.push_back(evaluate(region.start + place).id);
  append(std::move(copy));
}

void Builder::commit_copies() { append({.kind = Kind::Commit}); }

void Builder::await_copies(int groups_left) { append({.kind = Kind::Await, .target = groups_left}); }

Value Builder::load_matrices(Memory scratch, const Expr& index, int matrices, bool transposed) {
  Instruction load = access(Kind::LoadMatrices, scratch, index, 1, {});
  load.type = {DType::Int32, matrices};
  load.literal = {scratch.dtype, transposed ? 1 : 0};
  return append(std::move(load));
}

Value Builder::multiply_matrices(DType factors, Value a, Value b, Value c) {
  return append(
      {.kind = Kind::MultiplyMatrices, .type = c.type, .operands = {a.id, b.id, c.id}, .literal = {factors, 0}});
}

}  // namespace hagane::ir::loop
