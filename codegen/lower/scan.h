#pragma once

#include <optional>

#include "codegen/lower/point.h"

namespace hagane::codegen {

/// The state of a kernel's Scan on its way along one row, or along as many rows as there are lanes.
class RunningScan {
 public:
  /// The state before the first point. Nothing if the kernel has no Scan.
  static std::optional<RunningScan> start(ir::loop::Builder& emit, const ir::Kernel& kernel, int lanes);

  const std::vector<int>& operands() const { return scan_->operands; }
  /// Takes in the next point, and defines the Scan's value there.
  void step(Point& point) const;

 private:
  RunningScan(ir::loop::Builder& emit, const ir::Kernel& kernel, int position, int lanes);

  ir::loop::Builder* emit_;
  const ir::Instruction* scan_;
  int position_;
  ir::loop::Local result_;
  ir::loop::Local greatest_;  // of a cumargmax
};

}  // namespace hagane::codegen
