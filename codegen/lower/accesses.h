#pragma once

#include <span>
#include <vector>

#include "codegen/lower/schedule.h"

namespace hagane::codegen {

/// How a kernel goes through memory at typical sizes: what the scheduling heuristics look at.
class Accesses {
 public:
  struct Access {
    ir::Expr index;
    ir::AxisSet axes;
  };

  Accesses(const ir::Kernel& kernel, std::span<const int64_t> hints);

  /// The stores, then the loads.
  const std::vector<Access>& all() const { return all_; }
  /// The loads that the value at `position` is computed from.
  std::vector<Access> feeding(int position) const;

  /// Never zero. That of an axis whose extent varies from row to row is its greatest.
  int64_t extent(int axis) const;
  int64_t points(ir::AxisSet axes) const;

  /// Elements from one step along `axis` to the next, without sign, if that is always the same.
  std::optional<int64_t> stride(const Access& access, int axis) const;
  bool is_contiguous(const Access& access, int axis) const;

  /// `axes`, ordered so that the one along which the largest of `accesses` moves least comes last.
  AxisList by_stride(ir::AxisSet axes, const std::vector<Access>& accesses) const;

  const ir::Dependence& dependence() const { return dependence_; }

 private:
  const ir::Kernel& kernel_;
  std::span<const int64_t> hints_;
  ir::Dependence dependence_;
  std::vector<Access> all_;
};

}  // namespace hagane::codegen
