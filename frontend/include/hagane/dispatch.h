#pragma once

// Seeing and replacing ops as they are recorded, as `__torch_dispatch__` does.

#include <hagane/tensor.h>

#include <map>

namespace hagane {

namespace detail {
struct Interception;
}

/// An op of the graph, with its attributes. Its operands are already broadcast and promoted.
class DispatchedOp {
 public:
  /// As in .hir text, such as "matmul" or "softmax"; or the full name of an opaque op.
  std::string_view name() const;
  /// As in .hir text, such as "axis=1".
  std::string attributes() const;
  /// Whether it is part of a derivative.
  bool is_backward() const;

  /// Records it, which the next mode gets to see.
  std::vector<Tensor> operator()(const std::vector<Tensor>& operands) const;

 private:
  friend struct detail::Interception;
  explicit DispatchedOp(const detail::Interception& interception) : interception_(&interception) {}

  const detail::Interception* interception_;
};

/// Gets each op that computes something, forward and backward: not views, constants or copies. It works below
/// autograd, so an op that it replaces keeps its own derivative.
class DispatchMode {
 public:
  virtual ~DispatchMode() = default;

  /// Gives tensors with the dtypes and sizes of `op(operands)`. The ops that it calls itself do not come back to it.
  virtual std::vector<Tensor> dispatch(const DispatchedOp& op, const std::vector<Tensor>& operands) = 0;
};

/// While it lives, the mode gets this thread's ops, and the compiled functions that it calls run uncompiled so that
/// none is missed. The innermost comes first.
class DispatchModeGuard {
 public:
  explicit DispatchModeGuard(DispatchMode& mode);
  ~DispatchModeGuard();
  DispatchModeGuard(const DispatchModeGuard&) = delete;
  DispatchModeGuard& operator=(const DispatchModeGuard&) = delete;

 private:
  friend struct detail::Interception;

  DispatchMode* mode_;
  const DispatchModeGuard* outer_;
};

/// A view of `tensor` whose ops, and their derivatives, go to `handler`. Their results are wrapped in turn.
Tensor wrap(const Tensor& tensor, std::shared_ptr<DispatchMode> handler, Location where = Location::current());
/// A plain view of it.
Tensor unwrap(const Tensor& tensor, Location where = Location::current());
/// Null for a plain tensor.
std::shared_ptr<DispatchMode> handler_of(const Tensor& tensor);

/// Writes a line such as "matmul(f32[2, 3], f32[3, 4]) -> f32[2, 4]" for each op.
class LoggingMode : public DispatchMode {
 public:
  explicit LoggingMode(std::ostream& stream) : stream_(&stream) {}
  std::vector<Tensor> dispatch(const DispatchedOp& op, const std::vector<Tensor>& operands) override;

 private:
  std::ostream* stream_;
};

/// Counts the multiplications and additions of matmuls, convolutions and attention, as PyTorch's does.
class FlopCounterMode : public DispatchMode {
 public:
  std::vector<Tensor> dispatch(const DispatchedOp& op, const std::vector<Tensor>& operands) override;

  int64_t get_total_flops() const;
  /// By the op's name.
  const std::map<std::string, int64_t>& get_flop_counts() const { return counts_; }

 private:
  std::map<std::string, int64_t> counts_;
};

}  // namespace hagane
