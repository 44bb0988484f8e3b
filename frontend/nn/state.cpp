#include "frontend/nn/state.h"

#include <hagane/autograd.h>

#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"
#include "frontend/files/file.h"

namespace hagane::detail {
namespace {

std::vector<std::string> names_only_in(const StateDict& state, const StateDict& other) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : state) {
    if (!other.contains(name)) names.push_back(name);
  }
  return names;
}

std::string list(const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  if (names.empty()) return "none";
  std::string text = quote(names.front());
  for (size_t i = 1; i < std::min(names.size(), kShown); ++i) text += ", " + quote(names[i]);
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

bool repeats_elements(const Layout& layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0 && !size_le(layout.sizes[axis], 1)) return !is_empty(layout);
  }
  return false;
}

}  // namespace

void require_known_versions(nn::Module& model, const StateDict& source) {
  for (const auto& [path, module] : model.named_modules()) {
    const auto* const known = dynamic_cast<const VersionedState*>(module);
    const auto found = source.find(path.empty() ? "version" : path + ".version");
    if (known == nullptr || found == source.end() || !found->second.defined()) continue;
    if (const auto version = found->second.item<int64_t>(); version != known->version)
      fail("{} was saved in version {}, but this build reads version {}", quote(path), version, known->version);
  }
}

nn::IncompatibleKeys check_state(const StateDict& destination, const StateDict& source, bool strict) {
  nn::IncompatibleKeys keys{names_only_in(destination, source), names_only_in(source, destination)};
  if (strict && !(keys.missing_keys.empty() && keys.unexpected_keys.empty())) {
    fail("missing keys: {}; unexpected keys: {}", list(keys.missing_keys), list(keys.unexpected_keys));
  }
  for (const auto& [name, tensor] : destination) {
    const auto found = source.find(name);
    if (found == source.end()) continue;
    const Tensor& value = found->second;
    if (!value.defined()) fail("{} is undefined", quote(name));
    if (!same_shape(shape_of(tensor), shape_of(value))) {
      fail("{} is {}, and cannot be loaded from {}", quote(name), describe(tensor), describe(value));
    }
    if (repeats_elements(*impl_of(tensor).layout))
      fail("{} cannot be loaded into, since its elements share memory; clone it first", quote(name));
  }
  return keys;
}

nn::IncompatibleKeys load_state(const StateDict& destination, const StateDict& source, bool strict) {
  nn::IncompatibleKeys keys = check_state(destination, source, strict);
  // The values are copied out first, since they may be the destination's own tensors under other names.
  const NoGradGuard no_grad;
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, tensor] : destination) {
    if (const auto found = source.find(name); found != source.end()) copies.emplace_back(tensor, found->second.clone());
  }
  for (const auto& [tensor, value] : copies) tensor.copy_(value);
  return keys;
}

void zero_gradients(const std::vector<Tensor>& parameters, bool set_to_none) {
  const NoGradGuard no_grad;
  for (const Tensor& parameter : parameters) {
    if (set_to_none) {
      parameter.set_grad({});
    } else if (const Tensor grad = parameter.grad(); grad.defined()) {
      grad.zero_();
    }
  }
}

}  // namespace hagane::detail
