#pragma once

#include <nanobind/nanobind.h>

#include "codegen/lower/gpu/target.h"
#include "frontend/python/tensor_view.h"
#include "runtime/cuda/program.h"

namespace hagane::python {

namespace nb = nanobind;

/// A GPU as PyTorch shares it: Programs run on its current stream, in memory from its allocator.
class Gpu {
 public:
  /// Makes it PyTorch's current device while it lives.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Gpu& gpu_;
    nb::object previous_;
  };

  /// `settings` is a hagane._devices.GpuSettings, and `calls` a hagane._devices.CudaCalls.
  Gpu(int index, const nb::object& settings, const nb::object& calls);

  int index() const { return index_; }
  const codegen::gpu::Target& target() const { return target_; }

  /// This and `run` need a Scope. It takes sizes, strides and a dtype.
  const nb::object& allocate() const { return allocate_; }
  /// Queues the program's work, without the GIL.
  void run(const runtime::cuda::Program& program, const runtime::Arguments& arguments) const;

 private:
  int index_;
  bool replays_;
  codegen::gpu::Target target_;
  nb::object allocate_, current_stream_, enter_, leave_, byte_;
  TensorViewer view_;
};

}  // namespace hagane::python
