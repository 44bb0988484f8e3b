#include "runtime/cuda/module.h"

#include "runtime/cuda/allocator.h"
#include "runtime/cuda/context.h"

namespace hagane::runtime::cuda {

LoadedModule::LoadedModule(const Device& device, const std::string& image) : device_(device) {
  const DeviceScope scope(device);
  if (has_dropped_modules(device)) wait_for_context(device);
  call_with_room(device, driver().module_load, &handle_, image.data());
}

LoadedModule::~LoadedModule() {
  if (!is_kept_ && driver_is_alive()) drop_module(device_, handle_);
}

FunctionHandle LoadedModule::function(const std::string& name) const {
  const DeviceScope scope(device_);
  FunctionHandle function = nullptr;
  call_with_room(device_, driver().module_function, &function, handle_, name.c_str());  // the driver loads lazily
  return function;
}

std::shared_ptr<LoadedModule> Module::load(const Device& device) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<LoadedModule> loaded = loaded_[&device].lock();
  if (!loaded) loaded_[&device] = loaded = std::make_shared<LoadedModule>(device, image_);
  return loaded;
}

}  // namespace hagane::runtime::cuda
