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

namespace autograd {

struct GradOptions {
  /// The gradient at each output. It may be undefined, or the list empty, for outputs of one element.
  std::vector<Tensor> grad_outputs;
  /// By default, `create_graph`.
  std::optional<bool> retain_graph;
  /// Lets the results be differentiated in turn.
  bool create_graph = false;
  /// Gives an undefined tensor for an input that no gradient reaches, instead of throwing.
  bool allow_unused = false;
};

/// The gradient of the outputs at each input, which must not be a view. No tensor's `grad` changes.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {}, Location where = Location::current());

}  // namespace autograd
}  // namespace hagane
