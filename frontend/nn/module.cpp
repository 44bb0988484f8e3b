#include <hagane/layer.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "frontend/compile/trace.h"
#include "frontend/core/devices.h"
#include "frontend/dispatch.h"
#include "frontend/nn/state.h"

namespace hagane {
namespace {

using detail::fail;
using detail::OpScope;

thread_local Location innermost_call_site;

std::string dotted(const std::string& prefix, const std::string& name) {
  return prefix.empty() ? name : prefix + "." + name;
}

template <class T>
auto find_named(const nn::Named<T>& items, std::string_view name) {
  return std::ranges::find(items, name, &std::pair<std::string, T>::first);
}

const void* identity(const Tensor& tensor) { return detail::Access::impl(tensor).get(); }
const void* identity(const nn::Module* module) { return module; }

template <class T>
nn::Named<T> without_repeats(const nn::Named<T>& items) {
  std::set<const void*> seen;
  nn::Named<T> distinct;
  for (const auto& item : items) {
    if (seen.insert(identity(item.second)).second) distinct.push_back(item);
  }
  return distinct;
}

std::vector<Tensor> without_names(const nn::Named<Tensor>& items) {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : items) tensors.push_back(tensor);
  return tensors;
}

}  // namespace

namespace detail {

nn::Module& occupant(const ModuleSlot* slot, Location where) {
  if (slot == nullptr) {
    const OpScope scope("Child", where);
    fail("holds no module: assign it the result of register_module");
  }
  slot->module->observe();
  return *slot->module;
}

void refuse_module_type(std::string_view name, Location where) {
  const OpScope scope("Module", where);
  fail("{} is not of the type asked for; it may have been replaced", name);
}

size_t checked_child_index(size_t index, size_t count) {
  if (index >= count) ir::fail({.op = "ModuleList"}, "index {} is out of range for {} modules", index, count);
  return index;
}

CallSite::CallSite(Location where) : outer_(std::exchange(innermost_call_site, where)) {}

CallSite::~CallSite() { innermost_call_site = outer_; }

Location CallSite::current() { return innermost_call_site; }

}  // namespace detail

namespace nn {

Parameter& Parameter::operator=(const Tensor& tensor) {
  if (entry_) *entry_ = tensor;
  Tensor::operator=(tensor);
  return *this;
}

Parameter& Parameter::operator=(Parameter&& other) noexcept {
  if (!entry_) entry_ = std::move(other.entry_);
  return *this = static_cast<const Tensor&>(other);
}

Named<Module*> Module::walk() const {
  Named<Module*> visited;
  Named<Module*> pending = {{"", const_cast<Module*>(this)}};
  while (!pending.empty()) {
    const auto& [path, module] = visited.emplace_back(std::move(pending.back()));
    pending.pop_back();
    module->observe();
    for (const auto& [name, slot] : module->children_ | std::views::reverse) {
      pending.emplace_back(dotted(path, name), slot->module.get());
    }
  }
  return visited;
}

Named<Tensor> Module::collect(Entries Module::* entries) const {
  Named<Tensor> tensors;
  for (const auto& [path, module] : walk()) {
    for (const auto& [name, tensor] : module->*entries) {
      if (tensor->defined()) tensors.emplace_back(dotted(path, name), *tensor);
    }
  }
  return tensors;
}

std::vector<Tensor> Module::parameters() const { return without_names(named_parameters()); }

std::vector<Tensor> Module::buffers() const { return without_names(named_buffers()); }

Named<Tensor> Module::named_parameters() const { return without_repeats(collect(&Module::parameters_)); }

Named<Tensor> Module::named_buffers() const { return without_repeats(collect(&Module::buffers_)); }

Named<Module*> Module::named_modules() { return without_repeats(walk()); }

Named<Module*> Module::named_children() {
  observe();
  Named<Module*> children;
  for (const auto& [name, slot] : children_) children.emplace_back(name, &detail::occupant(slot.get(), {}));
  return without_repeats(children);
}

StateDict Module::state_dict() const {
  StateDict state;
  for (const auto entries : {&Module::parameters_, &Module::buffers_}) {
    for (const auto& [name, tensor] : collect(entries)) state.emplace(name, tensor.detach());
  }
  return state;
}

IncompatibleKeys Module::load_state_dict(const StateDict& state, bool strict, Location where) {
  const OpScope scope("load_state_dict", where);
  detail::require_known_versions(*this, state);
  return detail::load_state(state_dict(), state, strict);
}

void Module::train(bool mode) {
  for (const auto& [path, module] : walk()) module->training_.set(mode ? 1 : 0);
}

void Module::to(Device device, Location where) {
  const OpScope scope("to", where);
  std::vector<Tensor> tensors = parameters();
  std::ranges::move(buffers(), std::back_inserter(tensors));
  std::erase_if(tensors, [&](const Tensor& tensor) { return tensor.device() == device; });
  if (!tensors.empty()) detail::break_graph("a module is moved to another device");
  detail::move_to(device, tensors);
}

void Module::requires_grad_(bool requires_grad, Location where) {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(requires_grad, where);
}

void Module::zero_grad(bool set_to_none, Location where) {
  const OpScope scope("zero_grad", where);
  detail::zero_gradients(parameters(), set_to_none);
}

void Module::revise() { revision_.set(revision_.get() + 1); }

void Module::require_new_name(const std::string& name) const {
  if (name.empty() || name.find('.') != std::string::npos) fail(R"(the name "{}" is empty or holds a dot)", name);
  const bool taken = find_named(parameters_, name) != parameters_.end() ||
                     find_named(buffers_, name) != buffers_.end() || find_named(children_, name) != children_.end();
  if (taken) fail(R"(the name "{}" is taken)", name);
}

void Module::require_child(const Module* child) const {
  if (child == nullptr) fail("the module is null");
  for (const auto& [path, module] : child->walk()) {
    if (module == this) fail("a module cannot contain itself");
  }
}

Parameter Module::register_parameter(std::string name, const Tensor& tensor, bool requires_grad, Location where) {
  const OpScope scope("register_parameter", where);
  require_new_name(name);
  if (tensor.defined()) {
    if (!tensor.is_leaf()) fail(R"("{}" was computed from tensors that require grad: detach it first)", name);
    tensor.requires_grad_(requires_grad);
  }
  revise();
  return Parameter(parameters_.emplace_back(std::move(name), std::make_shared<Tensor>(tensor)).second);
}

Buffer Module::register_buffer(std::string name, const Tensor& tensor, Location where) {
  const OpScope scope("register_buffer", where);
  require_new_name(name);
  revise();
  return Buffer(buffers_.emplace_back(std::move(name), std::make_shared<Tensor>(tensor)).second);
}

std::shared_ptr<detail::ModuleSlot> Module::add_child(std::string name, detail::ModuleSlot slot, Location where) {
  const OpScope scope("register_module", where);
  require_new_name(name);
  require_child(slot.module.get());
  revise();
  return children_.emplace_back(std::move(name), std::make_shared<detail::ModuleSlot>(std::move(slot))).second;
}

detail::ModuleSlot& Module::find_slot(std::string_view path) const {
  const Module* parent = this;
  for (std::string_view rest = path;; rest.remove_prefix(rest.find('.') + 1)) {
    const std::string_view name = rest.substr(0, rest.find('.'));
    const auto found = find_named(parent->children_, name);
    if (found == parent->children_.end()) fail(R"(there is no child "{}" on the path "{}")", name, path);
    parent = &detail::occupant(found->second.get(), {});
    if (name.size() == rest.size()) return *found->second;
  }
}

std::shared_ptr<Module> Module::find_submodule(std::string_view path, Location where) const {
  const OpScope scope("get_submodule", where);
  return find_slot(path).module;
}

void Module::replace_submodule(std::string_view path, std::shared_ptr<Module> module, Location where) {
  const OpScope scope("set_submodule", where);
  detail::ModuleSlot& slot = find_slot(path);
  const size_t dot = path.rfind('.');
  const Module& parent = dot == std::string_view::npos ? *this : *find_slot(path.substr(0, dot)).module;
  parent.require_child(module.get());
  if (!slot.accepts(*module)) fail(R"(the new module cannot be used in the way that "{}" is)", path);
  // Every trace that went through this slot has observed its old module.
  slot.module->revise();
  slot.module = std::move(module);
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (const auto& step : steps_) x = step(x);
  return x;
}

}  // namespace nn
}  // namespace hagane
