// Tensors in files. A file that is truncated or inconsistent throws, and a saved file appears whole or not at all.
#pragma once

#include <hagane/tensor.h>

#include <map>

namespace hagane {

/// Tensors by name.
using StateDict = std::map<std::string, Tensor>;

StateDict load_safetensors(const std::string& path, Location where = Location::current());
std::map<std::string, std::string> load_safetensors_metadata(const std::string& path,
                                                             Location where = Location::current());
void save_safetensors(const StateDict& tensors, const std::string& path,
                      const std::map<std::string, std::string>& metadata = {}, Location where = Location::current());

/// A file in Fortran order gives a tensor with those strides.
Tensor load_npy(const std::string& path, Location where = Location::current());
void save_npy(const Tensor& tensor, const std::string& path, Location where = Location::current());

}  // namespace hagane
