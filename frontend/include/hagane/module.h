// Models as trees of modules:
//
//   struct Mlp : nn::Layer {
//     nn::Child<nn::Linear> up = register_module("up", nn::Linear(8, 32));
//     nn::Child<nn::Linear> down = register_module("down", nn::Linear(32, 1));
//
//     Tensor forward(const Tensor& x) override { return down(relu(up(x))); }
//   };
#pragma once

#include <hagane/detail/call_site.h>
#include <hagane/files.h>
#include <hagane/setting.h>

#include <utility>

namespace hagane {
namespace nn {
class Module;
template <class Signature>
class LayerOf;
}  // namespace nn

namespace detail {

/// A module's place in its parent.
struct ModuleSlot {
  std::shared_ptr<nn::Module> module;
  bool (*accepts)(const nn::Module& replacement);
};

/// The module in a slot. A compiled function that asked is traced again once that is replaced.
nn::Module& occupant(const ModuleSlot* slot, Location where);
[[noreturn]] void refuse_module_type(std::string_view name, Location where);

/// Modules are handed over by value, or shared through a pointer.
template <std::derived_from<nn::Module> T>
std::shared_ptr<T> share(T module) {
  return std::make_shared<T>(std::move(module));
}
template <std::derived_from<nn::Module> T>
std::shared_ptr<T> share(std::shared_ptr<T> module) {
  return module;
}
template <class M>
using Shared = typename decltype(share(std::declval<M>()))::element_type;

/// Gives Self an `operator()` that passes its arguments and the caller's line to `Self::call`. The primary template
/// only moves arguments into the signature, until the last one stands alone.
template <class Self, class Signature, class... Remaining>
class CallOperator;
template <class Self, class Result, class... Leading, class Next, class... Remaining>
class CallOperator<Self, Result(Leading...), Next, Remaining...>
    : public CallOperator<Self, Result(Leading..., Next), Remaining...> {};
template <class Self, class Result, class... Leading, class Last>
class CallOperator<Self, Result(Leading...), Last> : public TakesCallSite {
 public:
  Result operator()(Leading... leading, Last last, Location where = Location::current())
    requires(!std::is_aggregate_v<std::decay_t<Last>>)
  {
    return static_cast<Self&>(*this).call(leading..., last, where);
  }
  Result operator()(Leading... leading, Last options = {}, Location where = Location::current())
    requires std::is_aggregate_v<std::decay_t<Last>>
  {
    return static_cast<Self&>(*this).call(leading..., options, where);
  }
};

template <class Signature>
nn::LayerOf<Signature>* as_layer(nn::LayerOf<Signature>* layer);

/// What a replacement for a T has to be, and how a Child calls it.
template <class T>
struct InterfaceOf {
  using Type = T;
  template <class Self>
  struct Calls {};
};
template <class T>
  requires requires(T* module) { detail::as_layer(module); }
struct InterfaceOf<T> {
  using Type = std::remove_pointer_t<decltype(detail::as_layer(std::declval<T*>()))>;
  template <class Self>
  using Calls = typename Type::template Calls<Self>;
};

}  // namespace detail

namespace nn {

template <class T>
using Named = std::vector<std::pair<std::string, T>>;

/// A parameter or a buffer, as a member of its module. Assigning another tensor to it changes what the module lists
/// too, so `head->weight = tokens->weight` ties two weights. A copy is an ordinary handle.
class Parameter : public Tensor {
 public:
  Parameter() = default;
  Parameter(const Parameter& other) : Tensor(other) {}
  Parameter(Parameter&& other) noexcept = default;
  ~Parameter() = default;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it also updates the module's entry.
  Parameter& operator=(const Tensor& tensor);
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): Tensor's assignment handles it.
  Parameter& operator=(const Parameter& other) { return *this = static_cast<const Tensor&>(other); }
  Parameter& operator=(Parameter&& other) noexcept;

 private:
  friend class Module;
  explicit Parameter(std::shared_ptr<Tensor> entry) : Tensor(*entry), entry_(std::move(entry)) {}

  std::shared_ptr<Tensor> entry_;
};
using Buffer = Parameter;

/// A child module, as a member of its parent. Calling it runs whichever module is in that place now.
template <class T>
class Child : public detail::InterfaceOf<T>::template Calls<Child<T>> {
 public:
  Child() = default;

  /// Throws if the module has been replaced by one that is not a T.
  T& get(Location where = Location::current()) const {
    auto* module = dynamic_cast<T*>(&detail::occupant(slot_.get(), where));
    if (module == nullptr) detail::refuse_module_type("the child", where);
    return *module;
  }
  T& operator*() const { return get({}); }
  T* operator->() const { return &get({}); }

 private:
  friend class Module;
  template <class, class, class...>
  friend class detail::CallOperator;
  using Interface = typename detail::InterfaceOf<T>::Type;

  explicit Child(std::shared_ptr<detail::ModuleSlot> slot) : slot_(std::move(slot)) {}

  template <class... Arguments>
  auto call(Arguments&... arguments) const {
    const Location where = std::get<sizeof...(Arguments) - 1>(std::tie(arguments...));
    return static_cast<Interface&>(detail::occupant(slot_.get(), where))(arguments...);
  }

  std::shared_ptr<detail::ModuleSlot> slot_;
};

/// The names that `load_state_dict` could not pair.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// A tree of named parameters, buffers and children. Compiled functions notice changes of mode, children and hooks.
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module(Module&&) = default;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  // These cover the whole tree in the order of registration, under dotted names. What is shared comes once.
  std::vector<Tensor> parameters() const;
  std::vector<Tensor> buffers() const;
  Named<Tensor> named_parameters() const;
  Named<Tensor> named_buffers() const;
  /// This module comes first, with an empty name.
  Named<Module*> named_modules();
  Named<Module*> named_children();

  /// The parameters and buffers under all of their names, detached but sharing their storage.
  StateDict state_dict() const;
  /// Copies the values in. If a shape differs, or with `strict` a name, it throws and changes nothing.
  IncompatibleKeys load_state_dict(const StateDict& state, bool strict = true, Location where = Location::current());

  /// The module at a dotted path, such as "blocks.0.norm".
  template <class T = Module>
  std::shared_ptr<T> get_submodule(std::string_view path, Location where = Location::current()) const {
    std::shared_ptr<T> module = std::dynamic_pointer_cast<T>(find_submodule(path, where));
    if (!module) detail::refuse_module_type(path, where);
    return module;
  }
  /// Replaces the module at a dotted path. A layer's replacement must have its signature.
  template <class M>
  void set_submodule(std::string_view path, M module, Location where = Location::current()) {
    replace_submodule(path, detail::share(std::move(module)), where);
  }

  void train(bool mode = true);
  void eval() { train(false); }
  bool is_training() const { return training_.get() != 0; }

  /// Moves the parameters, their grads and the buffers. Handles to them, an optimizer's too, stay valid.
  void to(Device device, Location where = Location::current());

  void requires_grad_(bool requires_grad = true, Location where = Location::current());
  /// Drops the gradients, or else fills them with zeros.
  void zero_grad(bool set_to_none = true, Location where = Location::current());

 protected:
  /// An undefined tensor holds the place of a parameter that is absent, and is not listed.
  Parameter register_parameter(std::string name, const Tensor& tensor, bool requires_grad = true,
                               Location where = Location::current());
  Buffer register_buffer(std::string name, const Tensor& tensor, Location where = Location::current());
  template <class M>
  Child<detail::Shared<M>> register_module(std::string name, M module, Location where = Location::current()) {
    using Handle = Child<detail::Shared<M>>;
    const auto accepts = [](const Module& other) {
      return dynamic_cast<const typename Handle::Interface*>(&other) != nullptr;
    };
    return Handle(add_child(std::move(name), {detail::share(std::move(module)), accepts}, where));
  }

 private:
  template <class>
  friend class LayerOf;
  template <class>
  friend class ModuleList;
  friend Module& detail::occupant(const detail::ModuleSlot* slot, Location where);
  using Entries = Named<std::shared_ptr<Tensor>>;

  /// Makes the compiled function being traced depend on this module's children and hooks.
  void observe() const { static_cast<void>(revision_.get()); }
  void revise();
  void require_new_name(const std::string& name) const;
  void require_child(const Module* child) const;
  std::shared_ptr<detail::ModuleSlot> add_child(std::string name, detail::ModuleSlot slot, Location where);
  detail::ModuleSlot& find_slot(std::string_view path) const;
  std::shared_ptr<Module> find_submodule(std::string_view path, Location where) const;
  void replace_submodule(std::string_view path, std::shared_ptr<Module> module, Location where);
  /// Every module of the tree under each of its names, parents first.
  Named<Module*> walk() const;
  Named<Tensor> collect(Entries Module::* entries) const;

  Entries parameters_;
  Entries buffers_;
  Named<std::shared_ptr<detail::ModuleSlot>> children_;
  Setting training_{"the training mode of a module", 1};
  Setting revision_{"the revision of a module's children and hooks"};
};

}  // namespace nn
}  // namespace hagane
