#pragma once

#include "codegen/lower/gpu/lower.h"
#include "codegen/lower/schedule.h"

namespace hagane::codegen::gpu {

/// The lowering of one kernel while it is under way: what each kind of kernel is given, and adds its steps to.
class Lowering {
 public:
  Lowering(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints, Decider& decider)
      : target_(target), hints_(hints), decider_(decider), buffers_(kernel.buffers) {}

  const Target& target() const { return target_; }
  std::span<const int64_t> hints() const { return hints_; }
  Decider& decider() const { return decider_; }

  /// The kernel's, and the temporaries so far.
  const std::vector<DType>& buffers() const { return buffers_; }
  /// Gives its position among the buffers.
  int add_temporary(DType dtype, const ir::Expr& elements);
  void add(Lowered::Step step);

  /// What `body` adds is for the sizes at which `condition` is 1. At the others, it is 0.
  void for_sizes(const ir::Expr& condition, const std::function<void()>& body);

  Lowered finish() && { return std::move(lowered_); }

 private:
  const Target& target_;
  std::span<const int64_t> hints_;
  Decider& decider_;
  std::vector<DType> buffers_;
  ir::Expr condition_ = 1;
  Lowered lowered_;
};

/// The number of points along the axes.
inline ir::Expr count(const ir::Kernel& kernel, const AxisList& axes) {
  return ir::element_count(extents(kernel, axes));
}

/// 1 where a < b, and else 0.
inline ir::Expr is_less(const ir::Expr& a, const ir::Expr& b) { return min(max(b - a, 0), 1); }

}  // namespace hagane::codegen::gpu
