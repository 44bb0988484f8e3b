// Training as a DeepSpeed configuration says:
//
//   auto engine = distributed::initialize(model, "ds_config.json");
//   engine.backward(cross_entropy(engine(x), y));
//   engine.step();
#pragma once

#include <hagane/data_parallel.h>

namespace hagane {
namespace detail {

class EngineBase : public DataParallel {
 public:
  /// Divides the loss by the number of accumulation steps, scales it under fp16, and runs the backward pass.
  void backward(const Tensor& loss, Location where = Location::current());
  /// Ends a micro-batch. After the last of a batch it clips the gradients, updates the parameters and drops the former.
  void step(Location where = Location::current());

  /// Whether the next `step` updates the parameters.
  bool is_gradient_accumulation_boundary() const;
  int64_t gradient_accumulation_steps() const;
  int64_t train_micro_batch_size_per_gpu() const;
  int64_t train_batch_size() const;

  optim::Optimizer& optimizer() const;
  /// The model, the optimizer and the scaler, for `save_checkpoint` and `load_checkpoint`.
  TrainingState state() const;

 protected:
  void configure(nn::Module& model, const std::string& path, optim::Optimizer* optimizer, Location where);

 private:
  using DataParallel::no_sync;

  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

namespace distributed {

template <class M>
class Engine : public detail::Wrapper<M, detail::EngineBase> {
 public:
  Engine(M& model, const std::string& config, optim::Optimizer* optimizer, Location where)
      : detail::Wrapper<M, detail::EngineBase>(model) {
    this->configure(model, config, optimizer, where);
  }
};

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

}  // namespace distributed
}  // namespace hagane
