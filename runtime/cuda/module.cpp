#include "runtime/cuda/module.h"

#include "runtime/cuda/captures.h"

namespace hagane::runtime::cuda {

Module::~Module() {
  for (const auto& entry : loaded_) {
    release_on(*entry.first, [&] {
      wait_between_captures(*entry.first);  // its kernels may still be queued
      driver().module_unload(entry.second);
    });
  }
}

FunctionHandle Module::function(const Device& device, const std::string& name) const {
  const DeviceScope scope(device);
  const std::scoped_lock lock(mutex_);
  if (!loaded_.contains(&device)) {
    ModuleHandle module = nullptr;
    driver().module_load(&module, image_.data());
    loaded_.emplace(&device, module);
  }
  FunctionHandle function = nullptr;
  driver().module_function(&function, loaded_.at(&device), name.c_str());
  return function;
}

}  // namespace hagane::runtime::cuda
