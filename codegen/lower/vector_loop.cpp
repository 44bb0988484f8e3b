#include "codegen/lower/vector_loop.h"

namespace hagane::codegen {

using ir::Expr;

Lanes lanes_below(ir::loop::Builder& emit, const Expr& first, int count, const Expr& extent) {
  const bool aligned = divide_exactly(first, count) && divide_exactly(extent, count);
  if (aligned || prove_le(first + count, extent)) return {first, count};
  const ir::loop::Value active = emit.cast(emit.evaluate(min(extent - first, count)), DType::Int32);
  return {first, count, emit.apply(ir::Op::Lt, {emit.ramp(DType::Int32, count), active})};
}

void vector_loop(ir::loop::Builder& emit, const Expr& extent, Width width, const std::optional<Chunk>& chunk,
                 const std::function<void(const Lanes&)>& body) {
  const Expr full = floor_div(extent, width.wide());
  const Expr begin = chunk ? chunk->index * chunk->steps : 0;
  emit.loop(chunk ? min(chunk->steps, full - begin) : full,
            [&](const Expr& step) { body({(begin + step) * width.wide(), width.wide()}); });

  const Expr rest = mod(extent, width.wide());
  if (rest == 0) return;
  emit.if_less(full, chunk ? begin + chunk->steps : full + 1, [&] {
    emit.loop(ceil_div(rest, width.lanes), [&](const Expr& step) {
      body(lanes_below(emit, full * width.wide() + step * width.lanes, width.lanes, extent));
    });
  });
}

}  // namespace hagane::codegen
