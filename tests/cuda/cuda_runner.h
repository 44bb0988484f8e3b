#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "codegen/lower/choices.h"
#include "codegen/lower/gpu/target.h"
#include "passes/pass_log.h"
#include "runtime/cuda/program.h"
#include "tests/support/fuzzing.h"

namespace hagane::testing {

inline runtime::cuda::Stream default_stream() { return {runtime::cuda::Device::at(0)}; }

/// How a test wants its kernels scheduled. By default, as they would be for a user of cuda:0.
struct Scheduling {
  /// It is an Error if no kernel takes one of these.
  codegen::Choices choices = {};
  /// Draws most other decisions at random.
  std::optional<uint64_t> seed = {};
  /// With just a few, small tensors get the schedules of large ones.
  std::optional<int> multiprocessors = {};
  bool has_blas = true;
  bool tf32 = false;
  /// Changes each cubin, which on the stand-in is source text.
  std::function<std::string(std::string)> tamper = {};
};

struct CudaCompiled {
  std::shared_ptr<const runtime::cuda::Program> program;
  std::string choices;  // those of each kernel, in words
};

/// It needs no driver, and replaces no field of the target.
CudaCompiled compile_for(const ir::Graph& graph, const codegen::gpu::Target& target, const Scheduling& scheduling = {},
                         const passes::PassLog& log = {});
CudaCompiled compile_for_cuda(const ir::Graph& graph, const Scheduling& scheduling = {});

/// Memory on cuda:0 that is full of NaNs. The stand-in knows its exact end, and a real GPU gets canaries around it.
class DeviceBuffer {
 public:
  /// It starts `misalignment` bytes after a multiple of 256.
  explicit DeviceBuffer(size_t bytes, size_t misalignment = 0);
  explicit DeviceBuffer(const ir::Array& content, size_t misalignment = 0);
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer();

  void* data() const { return start_ + before_; }
  /// It is an Error if a canary has died.
  void read(ir::Array& into) const;

 private:
  size_t before_;
  size_t total_;
  std::byte* start_ = nullptr;
};

/// Each run copies the inputs up, and the results back.
Runner cuda_runner(const ir::Graph& graph, std::shared_ptr<const runtime::cuda::Program> program);
Runner cuda_runner(const ir::Graph& graph, const Scheduling& scheduling = {});

/// False once a fault has ended a real GPU's context.
bool context_is_usable();

}  // namespace hagane::testing
