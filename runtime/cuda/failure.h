#pragma once

#include <cstdint>
#include <span>

#include "runtime/cuda/stream.h"
#include "runtime/step.h"

/// A kernel that fails a check cannot throw, and a trap would end the context for the whole process. So it sets its
/// device's status and writes a report into the host's memory, which costs the host one load to look at.
namespace hagane::runtime::cuda {

/// What kernels take as the address of the status: see codegen/cuda/source.h.
void* status_address(const Device& device);

/// The number that a kernel with these checks adds to the one that fails. It outlives the Program, as a report may.
int64_t register_checks(std::span<const Check> checks);

/// If a report has arrived: waits for the device, clears its status, and throws the Error that the CPU would have.
/// It does nothing while the stream is capturing, when waiting is forbidden.
void throw_if_failed(const Stream& stream);

}  // namespace hagane::runtime::cuda
