#include <hagane/engine.h>
#include <hagane/ops.h>

#include "frontend/dispatch.h"
#include "frontend/distributed/averaging.h"
#include "frontend/distributed/deepspeed_config.h"
#include "frontend/distributed/parallel_model.h"

namespace hagane::detail {
namespace {

std::unique_ptr<optim::Optimizer> make_optimizer(const DeepSpeedConfig& config, const std::vector<Tensor>& parameters) {
  if (const auto* sgd = std::get_if<optim::SGDOptions>(&config.optimizer))
    return std::make_unique<optim::SGD>(parameters, *sgd);
  const auto& [options, decouples_decay] = std::get<DeepSpeedConfig::Adam>(config.optimizer);
  if (decouples_decay) return std::make_unique<optim::AdamW>(parameters, options);
  return std::make_unique<optim::Adam>(parameters, options);
}

/// As in DeepSpeed, a parameter that is not used gets a gradient of zeros.
std::shared_ptr<ParallelModel> spread_as(const DeepSpeedConfig& config, nn::Module& model, Location where) {
  const auto with = [&](auto options) {
    options.mixed_precision = {config.dtype, config.dtype, config.dtype};
    options.overlap = config.overlaps;
    options.find_unused_parameters = true;
    return spread(model, options, where);
  };
  return config.stage == 0 ? with(distributed::DDPOptions{.broadcast_buffers = false})
                           : with(distributed::FSDPOptions{.stage = config.stage});
}

}  // namespace

struct EngineBase::State {
  nn::Module& model;
  DeepSpeedConfig config;
  GradScaler scaler;
  optim::Optimizer* optimizer;
  std::shared_ptr<ParallelModel> parallel;
  std::unique_ptr<optim::Optimizer> own_optimizer = {};
};

EngineBase::EngineBase(nn::Module& model, const std::string& path, optim::Optimizer* optimizer, Location where) {
  const OpScope scope("initialize", where);
  const DeepSpeedConfig config = read_deepspeed_config(path, distributed::world_size());
  const bool names_optimizer = !std::holds_alternative<std::monostate>(config.optimizer);
  if (names_optimizer && optimizer != nullptr)
    fail(R"({}: "optimizer" is not honoured when an optimizer is given; remove one of them)", path);
  if (!names_optimizer && optimizer == nullptr) fail("{} has no optimizer.type, and no optimizer is given", path);
  const std::vector<Tensor> parameters = model.parameters();
  if (parameters.empty()) fail("the model has no parameters");
  // Bad settings are refused while the model is still whole.
  GradScaler scaler(parameters.front().device(), config.scaler);
  if (names_optimizer) make_optimizer(config, {zeros({})});

  state_ = std::make_shared<State>(State{model, config, std::move(scaler), optimizer, spread_as(config, model, where)});
  if (names_optimizer) state_->optimizer = (state_->own_optimizer = make_optimizer(config, parameters)).get();
  state_->optimizer->state_dict();  // the state of an older optimizer follows its parameters into shards
  state_->parallel->accumulation = config.accumulation;
  state_->parallel->set_micro_step(0);
}

const std::shared_ptr<ParallelModel>& EngineBase::parallel_model() const { return state_->parallel; }

void EngineBase::backward(const Tensor& loss, Location where) {
  const OpScope scope("backward", where);
  const Tensor wide = loss.to(ir::compute_dtype(loss.dtype()));
  state_->scaler.scale(wide / state_->config.accumulation).backward();
}

void EngineBase::step(Location where) {
  const OpScope scope("step", where);
  auto& [model, config, scaler, optimizer, parallel, own_optimizer] = *state_;
  if (is_gradient_accumulation_boundary()) {
    average_collected(*parallel);  // if this micro-batch has had no backward pass
    scaler.unscale_(*optimizer);
    if (config.max_norm > 0) optim::clip_grad_norm_(model.parameters(), config.max_norm);
    scaler.step(*optimizer);
    scaler.update(config.has_fixed_scale ? std::optional<Scalar>(config.scaler.init_scale) : std::nullopt);
    model.zero_grad();
  }
  parallel->set_micro_step((parallel->micro_step.get() + 1) % config.accumulation);
}

void EngineBase::zero_grad(Location where) {
  const OpScope scope("zero_grad", where);
  drop_unfinished_batch(state_->model);
}

bool EngineBase::is_gradient_accumulation_boundary() const { return state_->parallel->is_boundary.get() != 0; }

int64_t EngineBase::gradient_accumulation_steps() const { return state_->config.accumulation; }

int64_t EngineBase::train_micro_batch_size_per_gpu() const { return state_->config.micro_batch; }

int64_t EngineBase::train_batch_size() const {
  return train_micro_batch_size_per_gpu() * gradient_accumulation_steps() * distributed::world_size();
}

optim::Optimizer& EngineBase::optimizer() const { return *state_->optimizer; }

TrainingState EngineBase::state() const { return {&state_->model, state_->optimizer, &state_->scaler}; }

}  // namespace hagane::detail
