// The names that the expressions of parity_cases.h can use. tests/frontend/test_parity.py defines each for PyTorch.
#pragma once

#include <hagane/amp.h>
#include <hagane/hagane.h>
#include <hagane/quantization.h>

#include <cmath>

namespace hagane::parity {

using Tensors = std::vector<Tensor>;

/// Values between -1 and 1, made without any op.
inline Tensor pattern(const Tensor& like, double phase) {
  std::vector<float> elements(like.numel());
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = static_cast<float>(std::sin(1.7 * i + phase));
  return tensor(elements, like.sizes()).to(like.device(), like.dtype());
}

/// One pass over the cases, which evaluates the chosen one.
class Scope {
 public:
  Scope(int chosen, StateDict inputs, Device device = {})
      : chosen_(chosen), device_(device), inputs_(std::move(inputs)) {}

  void run() {
    for (const auto group : {&Scope::pointwise, &Scope::promotion, &Scope::creation, &Scope::views, &Scope::reductions,
                             &Scope::contractions, &Scope::indexing, &Scope::losses, &Scope::images,
                             &Scope::second_derivatives, &Scope::layers, &Scope::optimizers, &Scope::mixed_precision}) {
      (this->*group)();
    }
  }

  std::vector<const char*> expressions;
  Tensors results;

 private:
  void pointwise();
  void promotion();
  void creation();
  void views();
  void reductions();
  void contractions();
  void indexing();
  void losses();
  void images();
  void second_derivatives();
  void layers();
  void optimizers();
  void mixed_precision();

  bool is_chosen(const char* expression) {
    expressions.push_back(expression);
    return std::ssize(expressions) == chosen_ + 1;
  }

  static Tensors listed(const Tensor& one) { return one.defined() ? Tensors{one} : Tensors(); }
  static Tensors listed(const Tensors& several) { return several; }
  static Tensors listed(const std::tuple<Tensor, Tensor>& pair) {
    return joined({std::get<0>(pair), std::get<1>(pair)});
  }

  /// Unlike the arguments of a function, the items of a braced list are evaluated from left to right.
  struct Part {
    template <class T>
    Part(const T& value) : tensors(listed(value)) {}
    Tensors tensors;
  };
  static Tensors joined(std::initializer_list<Part> parts) {
    Tensors all;
    for (const Part& part : parts) all.insert(all.end(), part.tensors.begin(), part.tensors.end());
    return all;
  }

  /// Its gradient is a second derivative.
  static Tensor curvature(const Tensor& output, const Tensor& input) {
    return autograd::grad({sin(output).sum()}, {input}, {.create_graph = true})[0];
  }

  /// The module with values that depend on its parameters' names.
  template <class M>
  M filled(M module) const {
    module.to(device_);
    for (const auto& [name, parameter] : module.named_parameters()) {
      double phase = 0;
      for (const char letter : name) phase += letter;
      parameter.requires_grad_(false).copy_(pattern(parameter, phase) / 2);
    }
    return module;
  }

  static Tensors trained_then_evaluated(nn::BatchNorm2d norm, const Tensor& input) {
    const Tensor trained = norm(input);
    norm.eval();
    return {trained, norm(input.detach()), norm.running_mean, norm.running_var, norm.num_batches_tracked};
  }

  Tensor leaf(const Tensor& values) { return leaves_.emplace_back(values.detach().clone().requires_grad_()); }

  Tensor with_grad(const Tensor& values) {
    sin(leaf(values)).sum().backward();
    return leaves_.back();
  }

  Tensors gradients_of_leaves() const {
    Tensors gradients;
    for (const Tensor& parameter : leaves_) gradients.push_back(parameter.grad());
    return gradients;
  }

  /// The leaves after three steps.
  Tensors stepped(optim::Optimizer&& optimizer) const {
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      for (const Tensor& parameter : leaves_) sin(parameter).sum().backward();
      optimizer.step();
    }
    Tensors moved;
    for (const Tensor& parameter : leaves_) moved.push_back(parameter.detach());
    return moved;
  }

  /// Turns autocast to that tensor's dtype on for the rest of the case.
  Tensors mixed(const Tensor& like) {
    // NOLINTNEXTLINE(modernize-make-unique): a guard cannot be moved.
    autocast_.reset(new AutocastGuard(autocast(device_, like.dtype())));
    return {};
  }

  /// The leaves and the scale after steps of which the second overflows.
  Tensors scaled(optim::Optimizer&& optimizer) const {
    GradScaler scaler(device_, {.growth_interval = 2});
    for (const double factor : {1.0, 1e38, 2.0, 3.0}) {
      optimizer.zero_grad();
      for (const Tensor& parameter : leaves_) scaler.scale(sin(parameter).sum() * factor).backward();
      scaler.step(optimizer);
      scaler.update();
    }
    Tensors moved = {scaler.state_dict().at("scale")};
    for (const Tensor& parameter : leaves_) moved.push_back(parameter.detach());
    return moved;
  }

  std::unique_ptr<AutocastGuard> autocast_;
  int chosen_;
  Device device_;
  StateDict inputs_;
  Tensors leaves_;

#define INPUT(name) const Tensor name = inputs_[#name]
  // clang-format off
  INPUT(a); INPUT(b); INPUT(p); INPUT(v); INPUT(s); INPUT(t); INPUT(edge); INPUT(none);
  INPUT(h); INPUT(bf); INPUT(d); INPUT(i); INPUT(j); INPUT(i32); INPUT(i8); INPUT(u8); INPUT(m); INPUT(n);
  INPUT(idx); INPUT(perm); INPUT(rows); INPUT(labels);
  INPUT(query); INPUT(key); INPUT(value); INPUT(words);
  INPUT(seq); INPUT(img); INPUT(vol); INPUT(k1); INPUT(k2); INPUT(k3); INPUT(ch);
  // clang-format on
#undef INPUT
  /// Not a leaf, so that it can be written.
  const Tensor x = inputs_.contains("x") ? inputs_["x"].clone() : Tensor();
};

}  // namespace hagane::parity
