#pragma once

#include <cstdint>
#include <span>

#include "runtime/cuda/device.h"
#include "runtime/step.h"

/// A kernel that fails a check cannot throw, and a trap would end the context for the whole process. So it sets its
/// device's status and writes a report into the host's memory, which costs the host one load to look at.
namespace hagane::runtime::cuda {

/// What kernels take as the address of the status: see codegen/cuda/source.h.
void* status_address(const Device& device);

/// The number that a kernel with these checks adds to the one that fails. It outlives the Program, as a report may.
int64_t register_checks(std::span<const Check> checks);

/// If a report has arrived: waits for the device, clears its status, and throws the Error that the CPU would have.
void throw_if_reported(const Device& device);

/// For a thread that is about to queue work, and must hear of a failure even if another one finds the report.
void depend_on_status(const Device& device);

/// For a thread that has waited for its work. All threads share the status, so this also throws a report that another
/// has taken since `depend_on_status`: the failure may have been this thread's, or have held back its writes.
void throw_if_failed(const Device& device);

}  // namespace hagane::runtime::cuda
