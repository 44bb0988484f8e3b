// Optimizers, with PyTorch's formulas and defaults. All their state, learning rates included, is in tensors that the
// constructor makes, so a compiled function can hold a whole training step.
#pragma once

#include <hagane/files.h>
#include <hagane/setting.h>

#include <array>

namespace hagane {
class GradScaler;
}

namespace hagane::optim {

class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient. Outside `compile` it then runs all that is pending.
  void step(Location where = Location::current());
  /// Drops the gradients, or else fills them with zeros.
  void zero_grad(bool set_to_none = true, Location where = Location::current());

  /// Sets the learning rate of all groups, or of one. Compiled steps use it from their next call, as they are.
  void set_lr(const Scalar& lr, std::optional<size_t> group = {}, Location where = Location::current());
  double lr(size_t group = 0, Location where = Location::current()) const;

  /// The state's own tensors: "state.N.NAME" for the Nth parameter, "param_groups.G.lr" and "param_groups.G.steps".
  StateDict state_dict() const;
  /// Copies the values in. If a name or a shape differs, it throws and changes nothing.
  void load_state_dict(const StateDict& state, Location where = Location::current());

 private:
  friend class hagane::GradScaler;
  friend class SGD;
  friend class Adam;

  /// What the update of one parameter works with. Each tensor of `factors` is float64 and has no dimensions.
  struct Update {
    Tensor parameter;
    Tensor grad;
    std::vector<Tensor> state;
    std::vector<Tensor> factors;
  };

  /// How the parameters of one group are updated.
  struct Rule {
    double lr;
    /// The tensors to keep for each parameter. They start as zeros.
    std::vector<std::string> state_names;
    /// The scalar work for the whole group at once, from its learning rate and each parameter's count of steps, this
    /// one included. A result holds either one number or one for each parameter.
    std::function<std::vector<Tensor>(const Tensor& lr, const Tensor& steps)> factors;
    std::function<void(const Update&)> apply;
  };

  struct Group {
    Rule rule;
    std::vector<Tensor> parameters;
    std::vector<std::vector<Tensor>> state;  // for each parameter
    Tensor lr;
    Tensor steps;

    void follow_parameters() const;
    void step(const Tensor& skip) const;
  };

  Optimizer() = default;
  void add_group(std::vector<Tensor> parameters, Rule rule, Location where = Location::current());
  const Group& group_at(size_t index) const;
  std::vector<Tensor> gradients() const;
  /// If `skip`, a bool of no dimensions, is defined and true, parameters and state keep their values.
  void step_unless(const Tensor& skip);

  std::vector<Group> groups_;
  Setting group_count_{"the number of an optimizer's parameter groups"};
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(std::vector<Tensor> parameters, const SGDOptions& options = {}, Location where = Location::current());
  void add_param_group(std::vector<Tensor> parameters, const SGDOptions& options, Location where = Location::current());
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// By default 0 for Adam, which adds it to the gradient, and 0.01 for AdamW, which shrinks the parameter.
  std::optional<double> weight_decay = {};
};

class Adam : public Optimizer {
 public:
  explicit Adam(std::vector<Tensor> parameters, const AdamOptions& options = {}, Location where = Location::current());
  void add_param_group(std::vector<Tensor> parameters, const AdamOptions& options,
                       Location where = Location::current());

 private:
  friend class AdamW;
  struct DecoupledDecay {};

  explicit Adam(DecoupledDecay /*tag*/) : decoupled_(true) {}

  bool decoupled_ = false;
};

class AdamW : public Adam {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamOptions& options = {}, Location where = Location::current());
};

/// Scales all gradients alike so that their joint norm is at most `max_norm`, and gives that norm as it was.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, const Scalar& max_norm, double norm_type = 2,
                       Location where = Location::current());
/// Clamps every element of the gradients to [-clip_value, clip_value].
void clip_grad_value_(const std::vector<Tensor>& parameters, const Scalar& clip_value,
                      Location where = Location::current());

}  // namespace hagane::optim
