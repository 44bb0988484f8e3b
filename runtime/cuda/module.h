#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/cuda/device.h"

namespace hagane::runtime::cuda {

/// A cubin on a device. Once it has gone, the next load or wait for the whole device unloads it.
class LoadedModule {
 public:
  LoadedModule(const Device& device, const std::string& image);
  ~LoadedModule();

  FunctionHandle function(const std::string& name) const;
  /// It is then never unloaded.
  void keep() { is_kept_ = true; }

 private:
  const Device& device_;
  ModuleHandle handle_ = nullptr;
  std::atomic<bool> is_kept_ = false;
};

/// A cubin, which takes no memory on a device but while someone holds what `load` gives. Any thread may use it.
class Module {
 public:
  explicit Module(std::string image) : image_(std::move(image)) {}

  const std::string& image() const { return image_; }
  std::shared_ptr<LoadedModule> load(const Device& device) const;

 private:
  std::string image_;
  mutable std::mutex mutex_;
  mutable std::map<const Device*, std::weak_ptr<LoadedModule>> loaded_;
};

}  // namespace hagane::runtime::cuda
