// Training one model on the batches of many ranks:
//
//   distributed::FullyShardedDataParallel parallel(model, {.wrap = distributed::is_a<Block>});
//   optim::AdamW optimizer(model.parameters());
//   cross_entropy(parallel(x), y).backward();
#pragma once

#include <hagane/distributed.h>
#include <hagane/training_state.h>

#include <functional>

namespace hagane {
namespace distributed {

/// The parameters that an optimizer updates, and their gradients, keep their own dtype.
struct MixedPrecision {
  /// Of the parameters as the model sees them, and of the floating-point tensors that it is called with.
  std::optional<DType> param_dtype = {};
  /// Of gradients on their way between ranks. By default `param_dtype`.
  std::optional<DType> reduce_dtype = {};
  /// Floating-point buffers are converted to it for good.
  std::optional<DType> buffer_dtype = {};
};

struct DDPOptions {
  ProcessGroup group = {};
  double bucket_cap_mb = 25;
  /// Whether each forward pass whose gradients will be averaged starts from rank 0's buffers.
  bool broadcast_buffers = true;
  MixedPrecision mixed_precision = {};
  /// Without it, nothing is sent until the backward pass is over.
  bool overlap = true;
};

struct FSDPOptions {
  ProcessGroup group = {};
  /// What is sharded in a training step: 1, the optimizer's state; 2, the gradients too; 3, the parameters too.
  int stage = 3;
  /// Parameters are gathered, and gradients reduced, a unit at a time. Each module that `wrap` accepts is one, and all
  /// the rest another. Without `wrap`, consecutive modules form a unit once they have `unit_size` elements.
  std::function<bool(const nn::Module&)> wrap = {};
  int64_t unit_size = 1'000'000;
  MixedPrecision mixed_precision = {};
  /// Without it, no unit is gathered ahead.
  bool overlap = true;
};

template <class... Types>
bool is_a(const nn::Module& module) {
  return ((dynamic_cast<const Types*>(&module) != nullptr) || ...);
}

}  // namespace distributed

namespace detail {

class ParallelModel;
class ParallelPass;

/// What the wrappers have in common, whatever the model's type.
class DataParallel {
 public:
  class [[nodiscard]] NoSync {
   public:
    explicit NoSync(DataParallel& wrapper) : wrapper_(wrapper), previous_(wrapper.exchange_sync(false)) {}
    ~NoSync() { wrapper_.exchange_sync(previous_); }
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;

   private:
    DataParallel& wrapper_;
    bool previous_;
  };

  /// The gradients of forward passes that run while the result lives stay on this rank, and are averaged with those of
  /// the next pass after it. At stages 2 and 3, where a rank has no room for them, it changes nothing.
  NoSync no_sync() { return NoSync(*this); }

 protected:
  /// While it lives, this thread's ops read the model's parameters whole, and their gradients go to all ranks.
  class Pass {
   public:
    explicit Pass(DataParallel& wrapper);
    ~Pass();
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    Tensor convert(const Tensor& input) const;

   private:
    std::unique_ptr<ParallelPass> pass_;
  };

  DataParallel() = default;
  void wrap(nn::Module& model, const distributed::DDPOptions& options, Location where);
  void wrap(nn::Module& model, const distributed::FSDPOptions& options, Location where);
  bool exchange_sync(bool syncs);

 private:
  std::shared_ptr<ParallelModel> model_;
};

template <std::derived_from<nn::Module> M, class Base = DataParallel>
class Wrapper : public Base {
 public:
  /// The model's forward pass. Inside it, compiled functions run as plain ones: compile around the wrapper.
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) {
    return call([](M& model, auto&&... all) { return model(std::forward<decltype(all)>(all)...); },
                std::forward<Arguments>(arguments)...);
  }

  /// Likewise for a member function of the model, or for a function that takes the model first.
  template <class F, class... Arguments>
  auto call(F&& function, Arguments&&... arguments) {
    const typename Base::Pass pass(*this);
    [[maybe_unused]] const auto converted = [&]<class T>(T&& argument) -> decltype(auto) {
      if constexpr (std::derived_from<std::remove_cvref_t<T>, Tensor>) {
        return pass.convert(argument);
      } else {
        return std::forward<T>(argument);
      }
    };
    return std::invoke(std::forward<F>(function), *module_, converted(std::forward<Arguments>(arguments))...);
  }

  M& module() const { return *module_; }

 protected:
  explicit Wrapper(M& model) : module_(&model) {}

 private:
  M* module_;
};

}  // namespace detail

namespace distributed {

/// Gives all ranks the parameters and buffers of rank 0, and averages gradients during each backward pass. A parameter
/// that a rank has not used counts with a gradient of zero. The model has to outlive it.
template <class M>
class DistributedDataParallel : public detail::Wrapper<M> {
 public:
  explicit DistributedDataParallel(M& model, const DDPOptions& options = {}, Location where = Location::current())
      : detail::Wrapper<M>(model) {
    this->wrap(model, options, where);
  }
};

/// Likewise, but each parameter becomes this rank's shard of it, a vector, and is whole only inside the wrapper's
/// calls. Optimizers, `clip_grad_norm_`, GradScaler and `save_checkpoint` know a shard when they see one.
template <class M>
class FullyShardedDataParallel : public detail::Wrapper<M> {
 public:
  explicit FullyShardedDataParallel(M& model, const FSDPOptions& options = {}, Location where = Location::current())
      : detail::Wrapper<M>(model) {
    this->wrap(model, options, where);
  }
};

// A checkpoint is a folder that all ranks can reach, with a file from each and an index that is written last.

/// All ranks call it. The folder's earlier checkpoint stays until the new one is complete, and then goes.
void save_checkpoint(const TrainingState& state, const std::string& folder, ProcessGroup group = {},
                     Location where = Location::current());
/// All ranks call it, however many have saved, and whatever the stage. It is false if the folder has no checkpoint. If
/// that is damaged, or its names or shapes differ, all ranks throw and change nothing.
bool load_checkpoint(const TrainingState& state, const std::string& folder, ProcessGroup group = {},
                     Location where = Location::current());
/// Writes the model's whole tensors into one safetensors file, for `load_state_dict`. It needs no other rank.
void merge_checkpoint(const std::string& folder, const std::string& path, Location where = Location::current());

}  // namespace distributed
}  // namespace hagane
