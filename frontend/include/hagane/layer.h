// Modules that can be called.
#pragma once

#include <hagane/module.h>

namespace hagane {
namespace detail {

size_t checked_child_index(size_t index, size_t count);

}  // namespace detail

namespace nn {

/// Stands for a registered hook. Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  void remove() const { active_->set(0); }

 private:
  template <class>
  friend class LayerOf;

  HookHandle() = default;
  bool active() const { return active_->get() != 0; }

  std::shared_ptr<Setting> active_ = std::make_shared<Setting>("whether a hook is in place", 1);
};

/// A module that is called like a function of this signature, by overriding `forward`. If the last parameter is a
/// struct of options, callers may leave it out.
template <class Result, class... Arguments>
class LayerOf<Result(Arguments...)>
    : public Module, public detail::CallOperator<LayerOf<Result(Arguments...)>, Result(), Arguments...> {
 public:
  using PreHook = std::function<void(std::decay_t<Arguments>&... arguments)>;
  using Hook = std::function<void(const std::decay_t<Arguments>&... arguments, Result& result)>;

  /// `hook` runs before `forward`, and may replace its arguments.
  HookHandle register_forward_pre_hook(PreHook hook) { return add_hook(pre_hooks_, std::move(hook)); }
  /// `hook` runs after `forward`, and may replace its result.
  HookHandle register_forward_hook(Hook hook) { return add_hook(hooks_, std::move(hook)); }

 protected:
  virtual Result forward(Arguments... arguments) = 0;

  /// The line that called this layer. Passed on to ops, it makes their errors name the caller instead of the layer.
  static Location call_site() { return detail::CallSite::current(); }

 private:
  template <class, class, class...>
  friend class detail::CallOperator;
  template <class>
  friend struct detail::InterfaceOf;
  template <class Self>
  using Calls = detail::CallOperator<Self, Result(), Arguments...>;
  template <class Function>
  using Hooks = std::vector<std::pair<HookHandle, std::shared_ptr<Function>>>;

  template <class Function>
  HookHandle add_hook(Hooks<Function>& hooks, Function hook) {
    std::erase_if(hooks, [](const auto& entry) { return !entry.first.active(); });
    hooks.emplace_back(HookHandle(), std::make_shared<Function>(std::move(hook)));
    revise();
    return hooks.back().first;
  }

  // The lists are copied because a hook may register another.
  Result call(std::decay_t<Arguments>... arguments, Location where) {
    const detail::CallSite site(where);
    observe();
    for (const auto& [handle, hook] : Hooks<PreHook>(pre_hooks_)) {
      if (handle.active()) (*hook)(arguments...);
    }
    Result result = forward(arguments...);
    for (const auto& [handle, hook] : Hooks<Hook>(hooks_)) {
      if (handle.active()) (*hook)(arguments..., result);
    }
    return result;
  }

  Hooks<PreHook> pre_hooks_;
  Hooks<Hook> hooks_;
};

/// The usual layer, from one tensor to one tensor.
using Layer = LayerOf<Tensor(const Tensor&)>;

/// Layers that are run one after another. Each is named by its position.
class Sequential : public Layer {
 public:
  template <class... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  template <class M>
  Child<detail::Shared<M>> append(M layer, Location where = Location::current()) {
    auto child = register_module(std::to_string(steps_.size()), std::move(layer), where);
    steps_.emplace_back([child](const Tensor& x) mutable { return detail::call_from(call_site(), child, x); });
    return child;
  }

  size_t size() const { return steps_.size(); }

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  std::vector<std::function<Tensor(const Tensor&)>> steps_;
};

/// Children of one type, each named by its position.
template <class T = Layer>
class ModuleList : public Module {
 public:
  template <class M>
  Child<T> append(M module, Location where = Location::current()) {
    std::shared_ptr<T> shared = detail::share(std::move(module));
    return items_.emplace_back(register_module(std::to_string(items_.size()), std::move(shared), where));
  }

  size_t size() const { return observe(), items_.size(); }
  Child<T>& operator[](size_t index) { return items()[detail::checked_child_index(index, items_.size())]; }
  auto begin() { return items().begin(); }
  auto end() { return items().end(); }

 private:
  std::vector<Child<T>>& items() {
    observe();
    return items_;
  }

  std::vector<Child<T>> items_;
};

}  // namespace nn
}  // namespace hagane
