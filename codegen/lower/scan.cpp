#include "codegen/lower/scan.h"

#include <algorithm>

#include "codegen/lower/number.h"

namespace hagane::codegen {

std::optional<RunningScan> RunningScan::start(ir::loop::Builder& emit, const ir::Kernel& kernel, int lanes) {
  const auto scan = std::ranges::find(kernel.body, ir::Instruction::Kind::Scan, &ir::Instruction::kind);
  if (scan == kernel.body.end()) return std::nullopt;
  return RunningScan(emit, kernel, static_cast<int>(scan - kernel.body.begin()), lanes);
}

RunningScan::RunningScan(ir::loop::Builder& emit, const ir::Kernel& kernel, int position, int lanes)
    : emit_(&emit),
      scan_(&kernel.body[position]),
      position_(position),
      result_(emit.local(emit.constant({scan_->dtype, 0}, lanes))) {
  if (scan_->op == ir::Op::CumArgmax)
    greatest_ = emit.local(emit.constant(ir::Literal::lowest(kernel.body[scan_->operands[0]].dtype), lanes));
}

void RunningScan::step(Point& point) const {
  const Number first(*emit_, point.value(scan_->operands.front()));
  const Number last(*emit_, point.value(scan_->operands.back()));
  emit_->set_origin(scan_->origin);
  Number result(*emit_, emit_->get(result_));
  if (scan_->op == ir::Op::Scan) {
    const bool sums = first.literal() == ir::Literal(first.dtype(), 1);
    result = (sums ? result : first * result) + last;
  } else {
    const Number greatest(*emit_, emit_->get(greatest_));
    const Number leads = (greatest <= first) | first.is_nan();
    emit_->set(greatest_, select(leads, first, greatest).value());
    result = select(leads, Number(*emit_, emit_->evaluate(point.locate(scan_->index))), result);
  }
  emit_->set(result_, result.value());
  point.define(position_, result.value());
}

}  // namespace hagane::codegen
