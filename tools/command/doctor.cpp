#include <hagane/threads.h>

#include <algorithm>
#include <numeric>

#include "codegen/cpu/jit.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/disk_cache.h"
#include "codegen/driver.h"
#include "ir/text.h"
#include "runtime/cuda/allocator.h"
#include "runtime/cuda/blas_api.h"
#include "runtime/cuda/copy.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

namespace gpu = runtime::cuda;

/// Prints what `describe` gives, or else why it fails and what to do about that. Tells which it was.
bool report(std::string_view title, const std::function<std::string()>& describe, std::string_view advice = {}) {
  try {
    fmt::print("{:9} {}\n", title, describe());
    return true;
  } catch (const Error& error) {
    std::string_view reason = error.what();
    if (constexpr std::string_view kPrefix = "cuda: "; reason.starts_with(kPrefix))
      reason.remove_prefix(kPrefix.size());
    fmt::print("{:9} not usable: {}\n", title, reason);
    if (!advice.empty()) fmt::print("{:9} {}\n", "", advice);
    return false;
  }
}

std::string describe_cpu() {
  const codegen::cpu::Machine& machine = codegen::cpu::host_machine();
  std::string features;
  for (const char* name : {"avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512bf16", "neon", "sve"}) {
    if ((machine.features + ",").find(fmt::format("+{},", name)) != std::string::npos)
      features += fmt::format(", {}", name);
  }
  return fmt::format("{}{}; {}-bit vectors, {} threads", machine.cpu, features,
                     8 * codegen::cpu::host_target().vector_bytes, get_num_threads());
}

std::string describe_cache() {
  const std::optional<codegen::DiskCache> cache = codegen::DiskCache::from_environment();
  if (!cache) return "off";
  if (const std::optional<std::string> problem = cache->prepare()) ir::fail({}, "{}", *problem);
  return fmt::format("{} kernels in {}", cache->usage().entries, cache->folder().string());
}

std::string describe_nvrtc() {
  const auto& [major, minor, path] = codegen::cuda::nvrtc_info();
  return fmt::format("{}.{}, {}", major, minor, path);
}

int driver_version() {
  int version = 0;
  gpu::driver().version(&version);
  return version;
}

std::string describe_driver() {
  const int version = driver_version();
  return fmt::format("for CUDA {}.{}, {}", version / 1000, version % 1000 / 10, gpu::driver().path);
}

/// Only a run shows whether the driver takes what NVRTC makes.
void run_a_kernel(const gpu::Device& device) {
  if (const int major = codegen::cuda::nvrtc_info().major; major > driver_version() / 1000)
    ir::fail({}, "the driver is too old for NVRTC {}: update it, or name an older NVRTC in HAGANE_NVRTC", major);
  const ir::Graph graph = ir::parse_graph("hir 1\noutput y = iota(axis=0, shape=[100])", "doctor");
  const auto program = codegen::compile(graph, codegen::cuda_target(device.index), device.index, {}).cuda_program;
  std::array<int64_t, 100> expected{};
  std::iota(expected.begin(), expected.end(), 0);

  const gpu::Stream stream = {device};
  const gpu::Allocation output(stream, sizeof(expected));
  void* const address = output.data();
  const runtime::Arguments arguments = {.outputs = {&address, 1}};
  program->run(arguments, gpu::Allocation(stream, program->arena_bytes(arguments)).data(), stream.handle);
  decltype(expected) result{};
  copy_to_host(result.data(), address, sizeof(result), stream);
  if (result != expected) ir::fail({}, "a test kernel gave a wrong result");
}

std::string describe_device(int index, bool has_nvrtc) {
  const gpu::Device& device = gpu::Device::at(index);
  const gpu::DeviceScope scope(device);
  size_t free = 0;
  size_t total = 0;
  gpu::driver().memory_info(&free, &total);
  if (has_nvrtc) run_a_kernel(device);
  return fmt::format("{}, sm_{}, {} multiprocessors, {} of {} MiB free; {}", device.name, device.architecture,
                     device.multiprocessors, free >> 20, total >> 20,
                     has_nvrtc ? "a test kernel ran" : "it needs NVRTC");
}

}  // namespace

void doctor() {
  report("hagane", [] { return HAGANE_VERSION; });
  report("CPU", describe_cpu);
  report("LLVM", [] { return HAGANE_LLVM_VERSION ", built in"; });
  report("cache", describe_cache, "Kernels are compiled in every process. HAGANE_CACHE_DIR names another folder.");
  const bool has_nvrtc =
      report("NVRTC", describe_nvrtc,
             "GPUs need it. It comes with the CUDA toolkit 12 or 13, and with `pip install nvidia-cuda-nvrtc`.");
  report(
      "cuBLASLt", [] { return gpu::lt::api().path; },
      "Large matmuls on GPUs are slower without it. It comes with the toolkit, and with `pip install nvidia-cublas`.");
  report("driver", describe_driver,
         "GPUs need it. It comes from nvidia.com/drivers or your distribution; a container also needs `--gpus all`.");
  for (int index = 0; index < gpu::device_count(); ++index)
    report(fmt::format("cuda:{}", index), [&] { return describe_device(index, has_nvrtc); });
}

}  // namespace hagane::command
