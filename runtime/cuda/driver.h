#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "runtime/cuda/library.h"

/// The part of NVIDIA's driver API that Hagane calls, declared here so that building needs no CUDA headers.
namespace hagane::runtime::cuda {

inline constexpr Result kOutOfMemory = 2;

using ContextHandle = struct OpaqueContext*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
/// A `CUstream` or `cudaStream_t`. Null is the device's default stream.
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using GraphHandle = struct OpaqueGraph*;
using GraphExecHandle = struct OpaqueGraphExec*;

enum class DeviceAttribute : int {
  MaxBlocks = 5,
  Multiprocessors = 16,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  MaxSharedBytes = 97,  // for a block that opts in
};

inline constexpr int kFunctionMaxDynamicSharedBytes = 8;
inline constexpr int kPointerMemoryType = 2;
inline constexpr int kPointerDeviceOrdinal = 9;
inline constexpr unsigned kMemoryTypeHost = 1;
inline constexpr unsigned kHostAllocPortable = 1;
inline constexpr unsigned kHostAllocDeviceMap = 2;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr int kCaptureModeThreadLocal = 1;
inline constexpr int kCaptureModeRelaxed = 2;
/// NVIDIA's "programmatic stream serialization".
inline constexpr int kLaunchMayStartEarly = 6;

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfiguration {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// X(our name, the library's, parameters). Addresses on a device, which cuda.h makes 64-bit integers, are pointers.
// clang-format off
#define HAGANE_CUDA_DRIVER_FUNCTIONS(X)                                                                              \
  X(init, cuInit, (unsigned flags))                                                                                  \
  X(version, cuDriverGetVersion, (int* version))                                                                     \
  X(error_name, cuGetErrorName, (Result result, const char** name))                                                  \
  X(error_text, cuGetErrorString, (Result result, const char** text))                                                \
  X(device_count, cuDeviceGetCount, (int* count))                                                                    \
  X(device_get, cuDeviceGet, (int* device, int ordinal))                                                             \
  X(device_name, cuDeviceGetName, (char* name, int length, int device))                                              \
  X(device_attribute, cuDeviceGetAttribute, (int* value, DeviceAttribute attribute, int device))                     \
  X(context_retain, cuDevicePrimaryCtxRetain, (ContextHandle* context, int device))                                  \
  X(context_current, cuCtxGetCurrent, (ContextHandle* context))                                                      \
  X(context_push, cuCtxPushCurrent_v2, (ContextHandle context))                                                      \
  X(context_pop, cuCtxPopCurrent_v2, (ContextHandle* context))                                                       \
  X(context_synchronize, cuCtxSynchronize, ())                                                                       \
  X(memory_info, cuMemGetInfo_v2, (size_t* free, size_t* total))                                                     \
  X(memory_allocate, cuMemAlloc_v2, (void** address, size_t bytes))                                                  \
  X(memory_free, cuMemFree_v2, (void* address))                                                                      \
  X(host_allocate, cuMemHostAlloc, (void** address, size_t bytes, unsigned flags))                                   \
  X(host_on_device, cuMemHostGetDevicePointer_v2, (void** on_device, void* on_host, unsigned flags))                 \
  X(pointer_attribute, cuPointerGetAttribute, (void* value, int attribute, const void* address))                     \
  X(copy_to_device, cuMemcpyHtoDAsync_v2, (void* to, const void* from, size_t bytes, StreamHandle stream))           \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, (void* to, const void* from, size_t bytes, StreamHandle stream))             \
  X(copy_on_device, cuMemcpyDtoDAsync_v2, (void* to, const void* from, size_t bytes, StreamHandle stream))           \
  X(copy_to_peer, cuMemcpyPeerAsync, (void* to, ContextHandle to_context, const void* from,                          \
                                      ContextHandle from_context, size_t bytes, StreamHandle stream))                \
  X(fill, cuMemsetD8Async, (void* address, unsigned char value, size_t bytes, StreamHandle stream))                  \
  X(module_load, cuModuleLoadData, (ModuleHandle* module, const void* image))                                        \
  X(module_unload, cuModuleUnload, (ModuleHandle module))                                                            \
  X(module_function, cuModuleGetFunction, (FunctionHandle* function, ModuleHandle module, const char* name))         \
  X(function_set, cuFuncSetAttribute, (FunctionHandle function, int attribute, int value))                           \
  X(launch, cuLaunchKernelEx, (const LaunchConfiguration* configuration, FunctionHandle function, void** parameters, \
                               void** extra))                                                                        \
  X(stream_create, cuStreamCreate, (StreamHandle* stream, unsigned flags))                                           \
  X(stream_destroy, cuStreamDestroy_v2, (StreamHandle stream))                                                       \
  X(stream_synchronize, cuStreamSynchronize, (StreamHandle stream))                                                  \
  X(stream_wait, cuStreamWaitEvent, (StreamHandle stream, EventHandle event, unsigned flags))                        \
  X(stream_is_capturing, cuStreamIsCapturing, (StreamHandle stream, int* status))                                    \
  X(capture_begin, cuStreamBeginCapture_v2, (StreamHandle stream, int mode))                                         \
  X(capture_end, cuStreamEndCapture, (StreamHandle stream, GraphHandle* graph))                                      \
  X(capture_mode, cuThreadExchangeStreamCaptureMode, (int* mode))                                                    \
  X(event_create, cuEventCreate, (EventHandle* event, unsigned flags))                                               \
  X(event_destroy, cuEventDestroy_v2, (EventHandle event))                                                           \
  X(event_record, cuEventRecord, (EventHandle event, StreamHandle stream))                                           \
  X(event_query, cuEventQuery, (EventHandle event))                                                                  \
  X(event_synchronize, cuEventSynchronize, (EventHandle event))                                                      \
  X(event_elapsed, cuEventElapsedTime, (float* milliseconds, EventHandle start, EventHandle end))                    \
  X(graph_destroy, cuGraphDestroy, (GraphHandle graph))                                                              \
  X(graph_instantiate, cuGraphInstantiateWithFlags, (GraphExecHandle* instance, GraphHandle graph,                   \
                                                     unsigned long long flags))                                      \
  X(graph_launch, cuGraphLaunch, (GraphExecHandle instance, StreamHandle stream))                                    \
  X(graph_exec_destroy, cuGraphExecDestroy, (GraphExecHandle instance))
// clang-format on

[[noreturn]] void report_driver_error(const char* function, Result result);

struct Driver {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HAGANE_DECLARE(member, symbol, parameters) \
  CheckedFunction<Result parameters, report_driver_error> member{#symbol};
  HAGANE_CUDA_DRIVER_FUNCTIONS(HAGANE_DECLARE)
#undef HAGANE_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)
  std::string path;
};

/// Loads libcuda, or the file that HAGANE_CUDA_DRIVER names, and initialises it. An Error says what is missing.
const Driver& driver();

/// For destructors: false in the child of a fork and once the process is exiting, when there is nothing to give back.
bool driver_is_alive();

}  // namespace hagane::runtime::cuda
