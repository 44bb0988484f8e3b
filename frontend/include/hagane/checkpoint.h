// Ways to hold less memory between a forward pass and its backward pass. Both run the function once, as it is, and
// change only what its ops save.
#pragma once

#include <hagane/detail/call_site.h>
#include <hagane/tensor.h>

namespace hagane {
namespace detail {

class Keeper;

/// Changes what ops save on this thread for as long as it lives.
class SavingScope {
 public:
  enum class Kind : uint8_t { Checkpoint, Offload };

  SavingScope(Kind kind, const std::vector<Tensor>& inputs);
  ~SavingScope();
  SavingScope(const SavingScope&) = delete;
  SavingScope& operator=(const SavingScope&) = delete;

  void finish();

 private:
  std::unique_ptr<Keeper> keeper_;
};

/// A pack leaves no room for a defaulted Location, so the call of a layer notes it in its first tensor.
template <class F, class... Inputs>
inline constexpr bool kIsLayerCall = false;
template <CalledWithSite F, std::convertible_to<const Tensor&> First, class... Rest>
inline constexpr bool kIsLayerCall<F, First, Rest...> = true;

template <class F, class... Inputs>
auto run_saving(SavingScope::Kind kind, Location where, F&& function, Inputs&&... inputs) {
  std::vector<Tensor> tensors;
  [[maybe_unused]] const auto note = [&]<class T>(const T& input) {
    if constexpr (std::derived_from<T, Tensor>) tensors.push_back(input);
  };
  (note(inputs), ...);
  SavingScope scope(kind, tensors);
  if constexpr (std::is_void_v<decltype(call_from(where, std::forward<F>(function),
                                                  std::forward<Inputs>(inputs)...))>) {
    call_from(where, std::forward<F>(function), std::forward<Inputs>(inputs)...);
    scope.finish();
  } else {
    auto result = call_from(where, std::forward<F>(function), std::forward<Inputs>(inputs)...);
    scope.finish();
    return result;
  }
}

}  // namespace detail

/// Gives `function(inputs...)`, and keeps none of the values that it computes for the backward pass, which computes
/// those that it needs again, with the same random numbers. Checkpoints nest.
template <class F, class... Inputs>
  requires(!detail::kIsLayerCall<F, Inputs...>)
auto checkpoint(F&& function, Inputs&&... inputs) {
  return detail::run_saving(detail::SavingScope::Kind::Checkpoint, {}, std::forward<F>(function),
                            std::forward<Inputs>(inputs)...);
}
template <detail::CalledWithSite F, class... Rest>
auto checkpoint(F&& layer, detail::LocatedTensor first, const Rest&... rest) {
  return detail::run_saving(detail::SavingScope::Kind::Checkpoint, first.where, layer, first.tensor, rest...);
}

/// Gives `function(inputs...)`, and moves the values that it saves for the backward pass out of memory until then: from
/// a GPU to pinned memory on the host, and from the CPU to a file.
template <class F, class... Inputs>
  requires(!detail::kIsLayerCall<F, Inputs...>)
auto offload(F&& function, Inputs&&... inputs) {
  return detail::run_saving(detail::SavingScope::Kind::Offload, {}, std::forward<F>(function),
                            std::forward<Inputs>(inputs)...);
}
template <detail::CalledWithSite F, class... Rest>
auto offload(F&& layer, detail::LocatedTensor first, const Rest&... rest) {
  return detail::run_saving(detail::SavingScope::Kind::Offload, first.where, layer, first.tensor, rest...);
}

/// Where `offload` puts its files, which have no names and go with the process. If it is empty, as at first, that is
/// $TMPDIR or else /var/tmp.
void set_offload_folder(const std::string& path);

}  // namespace hagane
