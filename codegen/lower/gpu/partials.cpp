#include "codegen/lower/gpu/partials.h"

#include "codegen/lower/gpu/points.h"

namespace hagane::codegen::gpu {

using ir::Expr;
using ir::loop::Value;

Partials::Partials(Lowering& lowering, ir::Op op, DType dtype, const Expr& rows, const Expr& pieces)
    : op_(op), dtype_(dtype), rows_(rows), values_(lowering.add_temporary(dtype, rows * pieces)) {
  if (op == ir::Op::Argmax || op == ir::Op::Argmin) places_ = lowering.add_temporary(DType::Int64, rows * pieces);
}

StateArray Partials::array(ir::loop::Builder& emit) const {
  return {emit.buffer(values_), places_ >= 0 ? emit.buffer(places_) : ir::loop::Memory()};
}

void Partials::store(ir::loop::Builder& emit, const Expr& row, const Expr& piece, const Reducer::State& state,
                     Value mask) const {
  array(emit).store(emit, piece * rows_ + row, state, mask);
}

Team::Share Partials::gather(ir::loop::Builder& emit, const Team& team, const Expr& row, const Expr& pieces,
                             Value mask) const {
  const int at_once = prove_le(pieces, team.size()) ? 1 : 4;
  const Reducer reducer(emit, op_, dtype_);
  const Reducer::Partial total = reducer.partial(reducer.identity(1));
  emit.loop(ceil_div(pieces, int64_t{team.size()} * at_once), [&](const Expr& step) {
    Reducer::State sum = reducer.get(total);
    for (int i = 0; i < at_once; ++i) {
      const Expr piece = (step * at_once + i) * team.size() + team.member();
      const Value exists = both(emit, mask, below(emit, piece, pieces));
      sum = reducer.select(exists, reducer.combine(array(emit).load(emit, piece * rows_ + row, 1, exists), sum), sum);
    }
    reducer.set(total, sum);
  });
  return {reducer, reducer.get(total)};
}

}  // namespace hagane::codegen::gpu
