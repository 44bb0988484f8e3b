#include "tests/cuda/real_gpu.h"

#include <cstdlib>
#include <filesystem>
#include <string_view>

namespace hagane::testing {
namespace {

bool use_stand_in() {
  const auto library = std::filesystem::canonical("/proc/self/exe").parent_path() / "../lib/libcuda_stand_in.so";
  for (const char* variable : {"HAGANE_CUDA_DRIVER", "HAGANE_NVRTC", "HAGANE_CUBLASLT"})
    setenv(variable, library.c_str(), /*replace=*/0);
  return true;
}

[[maybe_unused]] const bool uses_stand_in = !on_real_gpu() && use_stand_in();

}  // namespace

bool on_real_gpu() {
  const char* const setting = std::getenv("HAGANE_TEST_GPU");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace hagane::testing
