// Training one model on the batches of many ranks:
//
//   distributed::FullyShardedDataParallel parallel(model, {.wrap = distributed::is_a<Block>});
//   optim::AdamW optimizer(model.parameters());
//   cross_entropy(parallel(x), y).backward();
#pragma once

#include <hagane/distributed.h>
#include <hagane/training_state.h>

#include <array>
#include <functional>
#include <map>
#include <tuple>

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
  /// Whether a bucket leaves as soon as its gradients exist.
  bool overlap = true;
  /// Whether ranks may use different parameters. All that require grad then get a gradient, of zeros if need be.
  bool find_unused_parameters = false;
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
  /// Whether a unit is gathered ahead of its use, and its gradients leave as soon as they exist.
  bool overlap = true;
  /// Whether ranks may use different parameters of a unit. They always have to read the same units, in the same order.
  bool find_unused_parameters = false;
};

template <class... Types>
bool is_a(const nn::Module& module) {
  return ((dynamic_cast<const Types*>(&module) != nullptr) || ...);
}

}  // namespace distributed

namespace detail {

class ParallelModel;
class ParallelPass;

std::shared_ptr<ParallelModel> spread(nn::Module& model, const distributed::DDPOptions& options, Location where);
std::shared_ptr<ParallelModel> spread(nn::Module& model, const distributed::FSDPOptions& options, Location where);

/// While it lives, this thread's ops read the model's parameters whole.
class WrappedCall {
 public:
  explicit WrappedCall(ParallelModel& model);
  ~WrappedCall();
  WrappedCall(const WrappedCall&) = delete;
  WrappedCall& operator=(const WrappedCall&) = delete;

  template <class T>
  decltype(auto) convert(T&& argument) const {
    if constexpr (std::derived_from<std::remove_cvref_t<T>, Tensor>) {
      return converted(argument);
    } else {
      return std::forward<T>(argument);
    }
  }

  /// Replaces each parameter in a result by what the call has seen of it.
  template <class T>
  void keep_whole(T& result) const {
    if constexpr (std::derived_from<T, Tensor> && !std::is_const_v<T>) static_cast<Tensor&>(result) = whole(result);
  }
  template <class T>
  void keep_whole(std::optional<T>& result) const {
    if (result) keep_whole(*result);
  }
  template <class T>
  void keep_whole(std::vector<T>& results) const {
    for (auto&& result : results) keep_whole(result);
  }
  template <class T, size_t kCount>
  void keep_whole(std::array<T, kCount>& results) const {
    for (T& result : results) keep_whole(result);
  }
  template <class Key, class T, class Order>
  void keep_whole(std::map<Key, T, Order>& results) const {
    for (auto& result : results) keep_whole(result.second);
  }
  template <class First, class Second>
  void keep_whole(std::pair<First, Second>& results) const {
    if constexpr (!std::is_reference_v<First>) keep_whole(results.first);
    if constexpr (!std::is_reference_v<Second>) keep_whole(results.second);
  }
  template <class... Types>
  void keep_whole(std::tuple<Types...>& results) const {
    std::apply([&](auto&... all) { ((std::is_reference_v<Types> ? void() : keep_whole(all)), ...); }, results);
  }

  /// The function has returned.
  void finish() const;

 private:
  Tensor converted(const Tensor& input) const;
  Tensor whole(const Tensor& result) const;

  std::unique_ptr<ParallelPass> pass_;
};

}  // namespace detail

namespace distributed {

/// What `no_sync` gives.
class [[nodiscard]] NoSyncGuard {
 public:
  ~NoSyncGuard();
  NoSyncGuard(const NoSyncGuard&) = delete;
  NoSyncGuard& operator=(const NoSyncGuard&) = delete;

 private:
  template <std::derived_from<nn::Module>>
  friend class Wrapper;
  explicit NoSyncGuard(std::shared_ptr<detail::ParallelModel> model);

  std::shared_ptr<detail::ParallelModel> model_;
  int64_t previous_;
};

/// DistributedDataParallel, FullyShardedDataParallel or an Engine, for code that takes any of them. A copy stands for
/// the same wrapper. The model has to outlive it.
template <std::derived_from<nn::Module> M>
class Wrapper {
 public:
  /// The model's forward pass. Inside it, compiled functions run as plain ones: compile around the wrapper.
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    return call([](M& model, auto&&... all) { return model(std::forward<decltype(all)>(all)...); },
                std::forward<Arguments>(arguments)...);
  }

  /// Likewise for a member function of the model, or for a function that takes the model first.
  template <class F, class... Arguments>
  auto call(F&& function, Arguments&&... arguments) const {
    const detail::WrappedCall wrapped(*parallel_);
    const auto run = [&] {
      return std::invoke(std::forward<F>(function), *module_, wrapped.convert(std::forward<Arguments>(arguments))...);
    };
    if constexpr (std::is_void_v<decltype(run())>) {
      run();
      wrapped.finish();
    } else {
      auto result = run();
      wrapped.keep_whole(result);
      wrapped.finish();
      return result;
    }
  }

  /// Passes that run while the result lives, forward and backward, keep their gradients on this rank. The next
  /// backward pass after it averages them. At stages 2 and 3, where a rank has no room for them, it changes nothing.
  NoSyncGuard no_sync() const { return NoSyncGuard(parallel_); }

  M& module() const { return *module_; }

 protected:
  Wrapper(M& model, std::shared_ptr<detail::ParallelModel> parallel)
      : module_(&model), parallel_(std::move(parallel)) {}

 private:
  M* module_;
  std::shared_ptr<detail::ParallelModel> parallel_;
};

/// Gives all ranks the parameters and buffers of rank 0. While it lives, backward passes average the parameters'
/// gradients, wherever those were read.
template <class M>
class DistributedDataParallel : public Wrapper<M> {
 public:
  explicit DistributedDataParallel(M& model, const DDPOptions& options = {}, Location where = Location::current())
      : Wrapper<M>(model, detail::spread(model, options, where)) {}
};

/// Likewise, but each parameter becomes this rank's shard of it, a vector, and is whole only inside the wrapper's
/// calls. Optimizers, `clip_grad_norm_`, GradScaler and `save_checkpoint` know a shard when they see one.
template <class M>
class FullyShardedDataParallel : public Wrapper<M> {
 public:
  explicit FullyShardedDataParallel(M& model, const FSDPOptions& options = {}, Location where = Location::current())
      : Wrapper<M>(model, detail::spread(model, options, where)) {}
};

// A checkpoint is a folder that all ranks can reach, with a file from each and an index that is written last.

/// All ranks call it. The folder's earlier checkpoint stays until the new one is complete, and then goes.
void save_checkpoint(const TrainingState& state, const std::string& folder, ProcessGroup group = {},
                     Location where = Location::current());
/// All ranks call it, however many have saved, and whatever the stage. It is false if the folder has no checkpoint. If
/// that is damaged, or its names or shapes differ, all ranks throw and change nothing. It drops an unfinished batch.
bool load_checkpoint(const TrainingState& state, const std::string& folder, ProcessGroup group = {},
                     Location where = Location::current());
/// Writes the model's whole tensors into one safetensors file, for `load_state_dict`. It needs no other rank.
void merge_checkpoint(const std::string& folder, const std::string& path, Location where = Location::current());

}  // namespace distributed
}  // namespace hagane
