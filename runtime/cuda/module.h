#pragma once

#include <map>
#include <mutex>
#include <string>

#include "runtime/cuda/device.h"

namespace hagane::runtime::cuda {

/// A cubin. It is loaded into each device on first use there, and unloaded when it goes. Any thread may use it.
class Module {
 public:
  explicit Module(std::string image) : image_(std::move(image)) {}
  ~Module();

  const std::string& image() const { return image_; }
  FunctionHandle function(const Device& device, const std::string& name) const;

 private:
  std::string image_;
  mutable std::mutex mutex_;
  mutable std::map<const Device*, ModuleHandle> loaded_;
};

}  // namespace hagane::runtime::cuda
