#include "runtime/cuda/library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "ir/diagnostics.h"

namespace hagane::runtime::cuda {
namespace {

constexpr ir::Origin kOrigin = {.op = "cuda"};
constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;

std::string value_of(const char* variable) {
  const char* const value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

/// What to put before a file's name, in the order to try. With nothing there, the loader searches.
std::vector<std::string> prefixes() {
  const std::string home = value_of("CUDA_HOME");
  if (home.empty()) return {"", "/usr/local/cuda/lib64/"};
  return {home + "/lib64/", home + "/lib/", "", "/usr/local/cuda/lib64/"};
}

void* search(std::initializer_list<const char*> files) {
  for (const char* const file : files) {
    if (void* const handle = dlopen(file, kFlags | RTLD_NOLOAD)) return handle;
  }
  for (const std::string& prefix : prefixes()) {
    for (const char* const file : files) {
      if (void* const handle = dlopen((prefix + file).c_str(), kFlags)) return handle;
    }
  }
  return nullptr;
}

}  // namespace

Library::Library(std::string_view title, const char* variable, std::initializer_list<const char*> files)
    : title_(title) {
  if (const std::string named = value_of(variable); !named.empty()) {
    handle_ = dlopen(named.c_str(), kFlags);
    if (handle_ == nullptr) ir::fail(kOrigin, "cannot load {} from {}: {}", title, variable, dlerror());
    return;
  }
  handle_ = search(files);
  if (handle_ != nullptr) return;
  std::string names;
  for (const char* const file : files) names += fmt::format("{}{}", names.empty() ? "" : " or ", file);
  ir::fail(kOrigin, "{} is missing: cannot load {}. Install it, or name its file in {}", title, names, variable);
}

std::string Library::path() const {
  const link_map* module = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, &module) != 0) return {};
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::canonical(module->l_name, error);
  return error ? module->l_name : resolved.string();
}

void* Library::find(const char* name) const {
  void* const function = dlsym(handle_, name);
  if (function == nullptr) ir::fail(kOrigin, "{} is too old, or {} is not it: it has no {}", title_, path(), name);
  return function;
}

}  // namespace hagane::runtime::cuda
