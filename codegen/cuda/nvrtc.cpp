#include "codegen/cuda/nvrtc.h"

#include <dlfcn.h>

#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "ir/diagnostics.h"
#include "runtime/cuda/library.h"

namespace hagane::codegen::cuda {
namespace {

using runtime::cuda::Result;
using ProgramHandle = struct OpaqueProgram*;

constexpr ir::Origin kOrigin = {.op = "cuda"};
constexpr Result kInvalidOption = 5;
constexpr Result kCompilationFailed = 6;

[[noreturn]] void report_error(const char* function, Result result);

template <class... Parameters>
using Function = runtime::cuda::CheckedFunction<Result(Parameters...), report_error>;

/// Something that NVRTC has made, which takes two calls to get.
struct Product {
  Function<ProgramHandle, size_t*> size;
  Function<ProgramHandle, char*> bytes;

  std::string of(ProgramHandle program) const {
    size_t count = 0;
    size(program, &count);
    std::string result(count, '\0');
    bytes(program, result.data());
    return result;
  }

  std::string text_of(ProgramHandle program) const {
    std::string text = of(program);
    if (text.ends_with('\0')) text.pop_back();
    return text;
  }
};

/// NVRTC opens these by their name alone, which fails if its folder is not one that the loader searches, unless they
/// are loaded already. If they are not beside it, it is left to find them.
void load_builtins(const NvrtcInfo& info) {
  const std::string file = fmt::format("libnvrtc-builtins.so.{}.{}", info.major, info.minor);
  dlopen(std::filesystem::path(info.path).replace_filename(file).c_str(), RTLD_NOW | RTLD_LOCAL);
}

struct Nvrtc {
  Nvrtc() {
    const runtime::cuda::Library library("NVRTC", "HAGANE_NVRTC", {"libnvrtc.so.13", "libnvrtc.so.12"});
    const auto bind = [&](auto&... functions) { (library.bind(functions.unchecked, functions.name), ...); };
    bind(version, create, destroy, compile, log.size, log.bytes, cubin.size, cubin.bytes, ptx.size, ptx.bytes);
    library.bind(error_text, "nvrtcGetErrorString");
    info.path = library.path();
    if (version.unchecked(&info.major, &info.minor) != 0) ir::fail(kOrigin, "{} does not give its version", info.path);
    load_builtins(info);
  }

  Function<int*, int*> version{"nvrtcVersion"};
  Function<ProgramHandle*, const char*, const char*, int, const char* const*, const char* const*> create{
      "nvrtcCreateProgram"};
  Function<ProgramHandle*> destroy{"nvrtcDestroyProgram"};
  Function<ProgramHandle, int, const char* const*> compile{"nvrtcCompileProgram"};
  Product log = {{"nvrtcGetProgramLogSize"}, {"nvrtcGetProgramLog"}};
  Product cubin = {{"nvrtcGetCUBINSize"}, {"nvrtcGetCUBIN"}};
  Product ptx = {{"nvrtcGetPTXSize"}, {"nvrtcGetPTX"}};
  const char* (*error_text)(Result) = nullptr;
  NvrtcInfo info;
};

const Nvrtc& nvrtc() {
  static const Nvrtc& loaded = *new Nvrtc;
  return loaded;
}

void report_error(const char* function, Result result) {
  ir::fail(kOrigin, "{} failed: {}", function, nvrtc().error_text(result));
}

std::vector<std::string> options_for(int architecture) {
  std::vector<std::string> options = {fmt::format("--gpu-architecture=sm_{}", architecture), "-std=c++17",
                                      "--fmad=false", "--ptxas-options=-v"};
  const std::pair version(nvrtc().info.major, nvrtc().info.minor);
  // It leaves out the declarations of textures and of the device's runtime, which kernels never use.
  if (version >= std::pair(12, 4)) options.emplace_back("--minimal");
  // NVRTC's own cache would repeat ours, and starts the driver.
  if (version >= std::pair(12, 9)) options.emplace_back("--no-cache");
  return options;
}

bool reports_spills(std::string_view log) {
  constexpr std::string_view kStores = " bytes spill stores";
  for (size_t at = log.find(kStores); at != std::string_view::npos; at = log.find(kStores, at + 1)) {
    if (!log.substr(0, at).ends_with(" 0")) return true;
  }
  return false;
}

/// By itself, ptxas spills a few registers where that fits another block into a multiprocessor. Telling it that one
/// block is enough would make every kernel take more of them, so only those that spill are told.
std::string compile(const std::string& source, int architecture, Listing* listing, bool one_block_is_enough) {
  const Nvrtc& api = nvrtc();
  ProgramHandle program = nullptr;
  api.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<ProgramHandle, Result (*)(ProgramHandle*)> owner(&program, api.destroy.unchecked);

  const std::vector<std::string> texts = options_for(architecture);
  std::vector<const char*> options;
  for (const std::string& text : texts) options.push_back(text.c_str());
  if (one_block_is_enough) options.push_back("--ptxas-options=--minnctapersm=1");

  const Result result = api.compile.unchecked(program, static_cast<int>(options.size()), options.data());
  if (result == kInvalidOption) {
    ir::fail(kOrigin, "NVRTC {}.{} cannot compile for sm_{}: {}", api.info.major, api.info.minor, architecture,
             api.log.text_of(program));
  }
  if (result == kCompilationFailed) ir::internal_error("NVRTC refused a kernel:\n" + api.log.text_of(program));
  if (result != 0) ir::fail(kOrigin, "NVRTC failed with {}: {}", api.error_text(result), api.log.text_of(program));

  std::string log = api.log.text_of(program);
  const bool can_be_told = std::pair(api.info.major, api.info.minor) >= std::pair(12, 4);
  if (!one_block_is_enough && can_be_told && reports_spills(log)) return compile(source, architecture, listing, true);
  if (listing != nullptr) *listing = {.ptx = api.ptx.text_of(program), .resources = std::move(log)};
  return api.cubin.of(program);
}

}  // namespace

const NvrtcInfo& nvrtc_info() { return nvrtc().info; }

std::string compile_to_cubin(const std::string& source, int architecture, Listing* listing) {
  return compile(source, architecture, listing, /*one_block_is_enough=*/false);
}

Digest cubin_key(const std::string& source, int architecture) {
  const auto& [major, minor, path] = nvrtc().info;
  std::string text = fmt::format("cubin {}.{} {}\n", major, minor, path);  // only the file's name tells patches apart
  for (const std::string& option : options_for(architecture)) text += option + "\n";
  return digest(text + source);
}

}  // namespace hagane::codegen::cuda
