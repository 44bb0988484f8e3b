#pragma once

#include <memory>

#include "codegen/blueprint.h"
#include "ir/error_bounds.h"
#include "runtime/cuda/program.h"
#include "runtime/program.h"

namespace hagane::codegen {

/// A program for either kind of device, as its own instruments see it. It does not keep the program alive.
struct LinkedProgram {
  std::shared_ptr<const Blueprint> blueprint;
  const runtime::Program* on_cpu = nullptr;
  const runtime::cuda::Program* on_gpu = nullptr;
  ir::Latitude latitude = {};

  runtime::cuda::Stream stream(runtime::cuda::StreamHandle handle) const {
    return {runtime::cuda::Device::at(on_gpu->device()), handle};
  }
  /// While a stream records a CUDA graph nothing runs, so there is nothing to look at.
  bool is_captured(const runtime::WatchedCall& call) const {
    return on_gpu != nullptr && stream(call.stream).is_capturing();
  }

  /// Between the host and the program's memory.
  void read(ir::Array& to, const void* from, runtime::cuda::StreamHandle handle) const;
  void write(void* to, const ir::Array& from, runtime::cuda::StreamHandle handle) const;
};

}  // namespace hagane::codegen
