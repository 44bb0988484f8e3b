// Training as a DeepSpeed configuration says:
//
//   auto engine = distributed::initialize(model, "ds_config.json");
//   engine.backward(cross_entropy(engine(x), y));
//   engine.step();
#pragma once

#include <hagane/data_parallel.h>

namespace hagane {
namespace detail {

/// The members of an Engine that do not depend on the model's type.
class EngineBase {
 public:
  /// Divides the loss by the number of accumulation steps, scales it under fp16, and runs the backward pass.
  void backward(const Tensor& loss, Location where = Location::current());
  /// Ends a micro-batch. After the last of a batch it clips the gradients, updates the parameters and drops the former.
  void step(Location where = Location::current());
  /// Drops the gradients, and makes the next micro-batch the first of a batch.
  void zero_grad(Location where = Location::current());

  /// Whether the next `step` updates the parameters.
  bool is_gradient_accumulation_boundary() const;
  int64_t gradient_accumulation_steps() const;
  int64_t train_micro_batch_size_per_gpu() const;
  int64_t train_batch_size() const;

  optim::Optimizer& optimizer() const;
  /// The model, the optimizer and the scaler, for `save_checkpoint` and `load_checkpoint`.
  TrainingState state() const;

 protected:
  EngineBase(nn::Module& model, const std::string& path, optim::Optimizer* optimizer, Location where);
  const std::shared_ptr<ParallelModel>& parallel_model() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

namespace distributed {

template <class M>
class Engine;

/// Wraps the model as the JSON file at `config` says. An Error names every key that Hagane would not honour.
template <std::derived_from<nn::Module> M>
Engine<M> initialize(M& model, const std::string& config, Location where = Location::current()) {
  return {model, config, nullptr, where};
}

/// With an optimizer of the model's parameters in place of the file's. It has to outlive the engine.
template <std::derived_from<nn::Module> M>
Engine<M> initialize(M& model, const std::string& config, optim::Optimizer& optimizer,
                     Location where = Location::current()) {
  return {model, config, &optimizer, where};
}

/// What `initialize` gives.
template <class M>
class Engine : public detail::EngineBase, public Wrapper<M> {
  friend Engine initialize<M>(M&, const std::string&, Location);
  friend Engine initialize<M>(M&, const std::string&, optim::Optimizer&, Location);

  Engine(M& model, const std::string& config, optim::Optimizer* optimizer, Location where)
      : EngineBase(model, config, optimizer, where), Wrapper<M>(model, parallel_model()) {}
};

}  // namespace distributed
}  // namespace hagane
