// Hagane's own safetensors files, training states and the parts of checkpoints, have a checksum for each tensor in
// their metadata. Under "xxh3." and the tensor's name stands the 64-bit XXH3 of its type ("f32[2, 3]") and then its
// bytes.
#pragma once

#include <hagane/files.h>

#include "frontend/files/safetensors.h"

namespace hagane::detail {

/// `metadata` with the checksums added. It needs an OpScope.
std::map<std::string, std::string> with_checksums(const StateDict& tensors,
                                                  std::map<std::string, std::string> metadata = {});

/// Refuses the array if the header has a checksum for it that does not match.
void verify_checksum(const InputFile& file, const SafetensorsHeader& header, const StoredArray& array);

}  // namespace hagane::detail
