#pragma once

#include <hagane/tensor.h>

namespace hagane {

/// Whether ops on this thread are recorded for `backward`.
bool is_grad_enabled();

/// Sets this thread's grad mode for as long as it lives.
class GradModeGuard {
 public:
  explicit GradModeGuard(bool enabled);
  ~GradModeGuard();
  GradModeGuard(const GradModeGuard&) = delete;
  GradModeGuard& operator=(const GradModeGuard&) = delete;

 private:
  bool previous_;
};

/// While it lives, results do not require grad, and leaves may be written in place.
class NoGradGuard : public GradModeGuard {
 public:
  NoGradGuard() : GradModeGuard(false) {}
};

namespace detail {
class TapeNode;
}

namespace autograd {

/// One op on the way back from a tensor, for looking at. It may be null.
class Node {
 public:
  Node() = default;

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Node&) const = default;
  const Node* operator->() const { return this; }

  /// "MulBackward0", or "AccumulateGrad" for a leaf.
  std::string name() const;
  /// Where the gradient of each operand goes: a node, which is null if there is none, and which of its results it is.
  std::vector<std::pair<Node, int>> next_functions() const;

 private:
  friend class hagane::Tensor;
  explicit Node(std::shared_ptr<detail::TapeNode> node);

  std::shared_ptr<detail::TapeNode> node_;
};

struct GradOptions {
  /// The gradient at each output. It may be undefined, or the list empty, for outputs of one element.
  std::vector<Tensor> grad_outputs = {};
  /// By default, `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Lets the results be differentiated in turn.
  bool create_graph = false;
  /// Gives an undefined tensor for an input that no gradient reaches, instead of throwing.
  bool allow_unused = false;
};

/// The gradient of the outputs at each input. No tensor's `grad` changes.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {}, Location where = Location::current());

}  // namespace autograd
}  // namespace hagane
