// Finds the layers of a model that can be quantised, and replaces them.

#include <hagane/ops.h>

#include <cmath>
#include <set>

#include "frontend/dispatch.h"
#include "frontend/files/file.h"
#include "frontend/quantization/layers.h"

namespace hagane::quantization {
namespace {

using namespace detail;
using nn::Module;
using Paths = std::vector<std::string>;

/// A module's place in its parent.
struct Place {
  std::string path;
  std::shared_ptr<Module> module;

  /// A subclass may compute anything.
  template <class T>
  T* exactly() const {
    Module& occupant = *module;
    return typeid(occupant) == typeid(T) ? static_cast<T*>(&occupant) : nullptr;
  }
};

/// Places of which each is known to be given what the one before it gave, and nothing else is.
using Chain = std::vector<Place>;

/// The children of each Sequential, and every other child alone.
std::vector<Chain> find_chains(Module& model) {
  std::vector<Chain> chains;
  for (const auto& [path, parent] : model.named_modules()) {
    const std::string prefix = path.empty() ? "" : path + ".";
    if (typeid(*parent) == typeid(nn::Sequential)) {
      Chain& chain = chains.emplace_back();
      for (size_t i = 0; i < static_cast<nn::Sequential*>(parent)->size(); ++i)
        chain.push_back({prefix + std::to_string(i), parent->get_submodule(std::to_string(i))});
      continue;
    }
    for (const auto& [name, child] : parent->named_children())
      chains.push_back({{prefix + name, parent->get_submodule(name)}});
  }
  return chains;
}

/// Replacements that are made together, and undone if `finish` throws.
class Replacements {
 public:
  void add(const Place& place, std::shared_ptr<Module> module) { changes_.emplace_back(place, std::move(module)); }
  bool empty() const { return changes_.empty(); }

  void apply(Module& model, const std::function<void()>& finish = [] { synchronize(); }) const {
    size_t made = 0;
    try {
      for (; made < changes_.size(); ++made) model.set_submodule(changes_[made].first.path, changes_[made].second);
      finish();
    } catch (...) {
      while (made-- > 0) model.set_submodule(changes_[made].first.path, changes_[made].first.module);
      throw;
    }
  }

 private:
  std::vector<std::pair<Place, std::shared_ptr<Module>>> changes_;
};

class Exclusions {
 public:
  Exclusions(Module& model, const Paths& paths) {
    for (const std::string& path : paths) {
      for (const auto& [name, module] : model.get_submodule(path)->named_modules()) modules_.insert(module);
    }
  }

  bool contains(const Place& place) const { return modules_.contains(place.module.get()); }

 private:
  std::set<const Module*> modules_;
};

std::optional<FloatLayer> float_layer(const Place& place) {
  if (const auto* linear = place.exactly<nn::Linear>())
    return FloatLayer{linear->weight, linear->bias, std::nullopt, linear->is_training()};
  if (const auto* convolution = place.exactly<nn::Conv2d>())
    return FloatLayer{convolution->weight, convolution->bias, convolution->options(), convolution->is_training()};
  return std::nullopt;
}

bool can_fold(const Place& place, const FloatLayer& layer) {
  const BatchNormBase* norm = place.exactly<nn::BatchNorm2d>();
  if (!layer.windows) norm = place.exactly<nn::BatchNorm1d>();
  return norm != nullptr && norm->running_mean.defined() && norm->running_mean.size(0) == layer.weight.size(0);
}

void prepare_layers(Module& model, const Paths& exclude, bool rounds) {
  const Exclusions excluded(model, exclude);
  Replacements replacements;
  for (const Chain& chain : find_chains(model)) {
    for (auto place = chain.begin(); place != chain.end(); ++place) {
      const std::optional<FloatLayer> layer = float_layer(*place);
      if (!layer || excluded.contains(*place)) continue;
      if (layer->weight.dtype() != DType::Float32)
        fail("the weight of {} must be float32, but is {}", quote(place->path), describe(layer->weight));
      std::shared_ptr<BatchNormBase> norm;
      if (const auto next = place + 1; next != chain.end() && !excluded.contains(*next) && can_fold(*next, *layer)) {
        norm = std::static_pointer_cast<BatchNormBase>(next->module);
        replacements.add(*next, std::make_shared<nn::Identity>());
      }
      replacements.add(*place, std::make_shared<PreparedLayer>(*layer, std::move(norm), rounds));
    }
  }
  if (replacements.empty()) fail("no Linear or Conv2d is left among the modules inside the model");
  replacements.apply(model);
}

/// Whether rounding to bytes before the layer gives what rounding after it does, at least for inference. What follows
/// a ReLU has the zero point 0, so the rounding does the ReLU's work.
bool keeps_bytes(const Place& place) {
  return place.exactly<nn::Identity>() != nullptr || place.exactly<nn::ReLU>() != nullptr ||
         place.exactly<nn::MaxPool2d>() != nullptr || place.exactly<nn::Flatten>() != nullptr ||
         place.exactly<nn::Dropout>() != nullptr;
}

void require_calibration(const Place& place, const PreparedLayer& layer) {
  const auto low = layer.observer->min_val.item<double>();
  const auto high = layer.observer->max_val.item<double>();
  if (low > high) fail("{} has seen no input: run the prepared model on some samples first", quote(place.path));
  if (!std::isfinite(high - low)) fail("the inputs of {} ranged from {} to {}", quote(place.path), low, high);
}

Replacements plan_conversion(Module& model, bool checks) {
  Replacements replacements;
  for (const Chain& chain : find_chains(model)) {
    for (const Place& place : chain) {
      if (const auto* layer = place.exactly<PreparedLayer>(); layer != nullptr && checks)
        require_calibration(place, *layer);
    }
    bool has_bytes = false;
    for (auto place = chain.begin(); place != chain.end(); ++place) {
      if (has_bytes && place->exactly<nn::Dropout>() != nullptr)
        replacements.add(*place, std::make_shared<nn::Identity>());
      const auto* layer = place->exactly<PreparedLayer>();
      if (layer == nullptr) continue;
      const auto next = std::find_if_not(place + 1, chain.end(), keeps_bytes);
      const PreparedLayer* reader = next == chain.end() ? nullptr : next->exactly<PreparedLayer>();
      const auto integers = std::make_shared<IntegerLayer>(*layer, has_bytes, reader);
      if (const auto fault = checks ? integers->find_fault() : std::nullopt) fail("{} {}", quote(place->path), *fault);
      replacements.add(*place, integers);
      has_bytes = reader != nullptr;
    }
  }
  if (replacements.empty()) fail("the model has no prepared layer: call prepare or prepare_qat first");
  return replacements;
}

void set_observing(Module& model, bool observes) {
  for (const auto& [path, module] : model.named_modules()) {
    if (auto* layer = dynamic_cast<PreparedLayer*>(module)) layer->observes.set(observes ? 1 : 0);
  }
}

}  // namespace

void fuse_modules(Module& model, const std::vector<Paths>& modules_to_fuse, Location where) {
  const OpScope scope("fuse_modules", where);
  Replacements replacements;
  std::set<std::string> named;
  for (const Paths& group : modules_to_fuse) {
    const auto fused = std::make_shared<nn::Sequential>();
    for (const std::string& path : group) {
      if (!named.insert(path).second) fail("{} is named twice", quote(path));
      const auto layer = model.get_submodule<nn::Layer>(path);
      const std::shared_ptr<Module> replacement =
          fused->size() == 0 ? std::shared_ptr<Module>(fused) : std::make_shared<nn::Identity>();
      replacement->train(layer->is_training());
      replacements.add({path, layer}, replacement);
      fused->append(layer);
    }
  }
  replacements.apply(model);
}

void prepare(Module& model, const Paths& exclude, Location where) {
  const OpScope scope("prepare", where);
  prepare_layers(model, exclude, /*rounds=*/false);
}

void prepare_qat(Module& model, const Paths& exclude, Location where) {
  const OpScope scope("prepare_qat", where);
  prepare_layers(model, exclude, /*rounds=*/true);
}

void enable_observer(Module& model) { set_observing(model, true); }

void disable_observer(Module& model) { set_observing(model, false); }

void convert(Module& model, Location where) {
  const OpScope scope("convert", where);
  plan_conversion(model, /*checks=*/true).apply(model);
}

void convert(Module& model, const StateDict& converted, Location where) {
  const OpScope scope("convert", where);
  plan_conversion(model, /*checks=*/false).apply(model, [&] { model.load_state_dict(converted); });
}

void quantize_weights(Module& model, const Paths& exclude, Location where) {
  const OpScope scope("quantize_weights", where);
  const Exclusions excluded(model, exclude);
  Replacements replacements;
  for (const Chain& chain : find_chains(model)) {
    for (const Place& place : chain) {
      const std::optional<FloatLayer> layer = float_layer(place);
      if (layer && !layer->windows && !excluded.contains(place))
        replacements.add(place, std::make_shared<WeightOnlyLinear>(*layer));
    }
  }
  if (replacements.empty()) fail("no Linear is left among the modules inside the model");
  replacements.apply(model);
}

}  // namespace hagane::quantization
