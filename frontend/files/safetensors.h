// The safetensors format: the length of a JSON header, the header, which gives each tensor's dtype, shape and place,
// and then the tensors' bytes, with neither gaps nor overlaps.
#pragma once

#include <hagane/tensor.h>

#include <map>

#include "frontend/files/array.h"

namespace hagane::detail {

struct SafetensorsHeader {
  std::vector<StoredArray> arrays;  // in the order of their bytes
  std::map<std::string, std::string> metadata;
};

/// Reads the header, and checks that its arrays fill the rest of the file exactly.
SafetensorsHeader read_safetensors_header(const InputFile& file);

/// Writes the header, and leaves its arrays in the order in which their bytes must follow.
void write_safetensors_header(OutputFile& file, SafetensorsHeader& header);

/// As `save_safetensors`, but it takes shards too. It needs an OpScope.
void write_safetensors(const std::map<std::string, Tensor>& tensors, const std::string& path,
                       const std::map<std::string, std::string>& metadata = {});

}  // namespace hagane::detail
