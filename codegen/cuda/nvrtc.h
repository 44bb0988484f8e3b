#pragma once

#include <string>

#include "codegen/digest.h"

/// NVIDIA's compiler, from libnvrtc or the file that HAGANE_NVRTC names. It needs no GPU and no driver, and any thread
/// may call it. Where it is missing, an Error says so.
namespace hagane::codegen::cuda {

struct NvrtcInfo {
  int major = 0;
  int minor = 0;
  std::string path;
};

const NvrtcInfo& nvrtc_info();

/// What `compile_to_cubin` went through.
struct Listing {
  std::string ptx;
  std::string resources;  // what ptxas says of each function's registers and spills
};

/// Machine code for exactly that architecture, as in sm_90. If the source is refused, the Error has NVRTC's log.
std::string compile_to_cubin(const std::string& source, int architecture, Listing* listing = nullptr);

/// Stands for what `compile_to_cubin` gives: the source, the options and the release of NVRTC.
Digest cubin_key(const std::string& source, int architecture);

}  // namespace hagane::codegen::cuda
