// The driver's calls for errors, devices, contexts and memory.
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
#include <cstdio>
#include <cstring>

#include "tests/cuda/stand_in/machine.h"

namespace stand_in {
namespace {

const char* name_of(Status status) {
  switch (status) {
    case Status::Success: return "CUDA_SUCCESS";
    case Status::InvalidValue: return "CUDA_ERROR_INVALID_VALUE";
    case Status::OutOfMemory: return "CUDA_ERROR_OUT_OF_MEMORY";
    case Status::NotInitialized: return "CUDA_ERROR_NOT_INITIALIZED";
    case Status::InvalidDevice: return "CUDA_ERROR_INVALID_DEVICE";
    case Status::InvalidImage: return "CUDA_ERROR_INVALID_IMAGE";
    case Status::InvalidContext: return "CUDA_ERROR_INVALID_CONTEXT";
    case Status::NoBinaryForGpu: return "CUDA_ERROR_NO_BINARY_FOR_GPU";
    case Status::InvalidHandle: return "CUDA_ERROR_INVALID_HANDLE";
    case Status::IllegalState: return "CUDA_ERROR_ILLEGAL_STATE";
    case Status::NotFound: return "CUDA_ERROR_NOT_FOUND";
    case Status::NotReady: return "CUDA_ERROR_NOT_READY";
    case Status::IllegalAddress: return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case Status::MisalignedAddress: return "CUDA_ERROR_MISALIGNED_ADDRESS";
    case Status::LaunchFailed: return "CUDA_ERROR_LAUNCH_FAILED";
    case Status::CaptureUnsupported: return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    case Status::CaptureInvalidated: return "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";
  }
  return nullptr;
}

int attribute_of(const Device& device, int attribute) {
  switch (attribute) {
    case 5: return INT32_MAX;  // blocks of a launch
    case 16: return device.multiprocessors;
    case 75: return device.architecture / 10;
    case 76: return device.architecture % 10;
    case 97: return device.max_shared_bytes;
    default: fail(Status::InvalidValue, "the stand-in lacks device attribute {}", attribute);
  }
}

/// Both ends are looked up again when the copy runs, since they may have been freed by then.
void enqueue_copy(Machine& machine, Address to, Address from, size_t bytes, void* stream) {
  if (bytes == 0) return;
  machine.memory.reach(to, bytes);
  machine.memory.reach(from, bytes);
  require(to + bytes <= from || from + bytes <= to, Status::InvalidValue, "the ends of a copy overlap");
  machine.stream(stream)->enqueue(
      [=, &memory = machine.memory] { std::memcpy(memory.reach(to, bytes), memory.reach(from, bytes), bytes); });
}

bool is_pageable(const Machine& machine, Address address) {
  require(!Memory::is_on_a_device(address), Status::InvalidValue, "the address is not the host's");
  return machine.memory.find(address + 1) == nullptr || machine.memory.find(address) == nullptr;
}

void free_after_all_work(Machine& machine, Address address) {
  machine.forbid_capture();
  const Memory::Allocation* const allocation = machine.memory.find(address);
  for (const Device& device : machine.devices) {
    if (allocation != nullptr && (allocation->device == device.index || allocation->device == Memory::kHost))
      machine.finish_work(device);
  }
  machine.memory.free(address);
}

}  // namespace

STAND_IN_EXPORT int cuInit(unsigned flags) {
  const std::scoped_lock lock(machine().mutex);
  machine().is_initialised = true;
  return static_cast<int>(flags == 0 ? Status::Success : Status::InvalidValue);
}

STAND_IN_EXPORT int cuDriverGetVersion(int* version) {
  *version = 12990;
  return 0;
}

STAND_IN_EXPORT int cuGetErrorName(Status status, const char** name) {
  *name = name_of(status);
  return static_cast<int>(*name != nullptr ? Status::Success : Status::InvalidValue);
}

/// It says more than the real one can.
STAND_IN_EXPORT int cuGetErrorString(Status status, const char** text) {
  const std::scoped_lock lock(machine().mutex);
  const std::optional<Failure>& last = machine().caller().last_failure;
  if (!last || last->status != status) return cuGetErrorName(status, text);
  *text = last->what();
  return 0;
}

STAND_IN_EXPORT int cuDeviceGetCount(int* count) {
  return call([&](Machine& machine) { *count = std::ssize(machine.devices); });
}

STAND_IN_EXPORT int cuDeviceGet(int* device, int ordinal) {
  return call([&](Machine& machine) { *device = machine.device_at(ordinal).index; });
}

STAND_IN_EXPORT int cuDeviceGetName(char* name, int length, int device) {
  return call([&](Machine& machine) { std::snprintf(name, length, "%s", machine.device_at(device).name); });
}

STAND_IN_EXPORT int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&](Machine& machine) { *value = attribute_of(machine.device_at(device), attribute); });
}

STAND_IN_EXPORT int cuDevicePrimaryCtxRetain(Device** context, int device) {
  return call([&](Machine& machine) { *context = &machine.device_at(device); });
}

STAND_IN_EXPORT int cuCtxGetCurrent(Device** context) {
  return call(
      [&](Machine& machine) { *context = machine.caller().contexts.empty() ? nullptr : &machine.current_device(); });
}

STAND_IN_EXPORT int cuCtxPushCurrent_v2(Device* context) {
  return call([&](Machine& machine) {
    require(context != nullptr, Status::InvalidContext, "the context is null");
    machine.caller().contexts.push_back(context);
  });
}

STAND_IN_EXPORT int cuCtxPopCurrent_v2(Device** context) {
  return call([&](Machine& machine) {
    Device& current = machine.current_device();
    if (context != nullptr) *context = &current;
    machine.caller().contexts.pop_back();
  });
}

STAND_IN_EXPORT int cuCtxSynchronize() {
  return call([&](Machine& machine) {
    for (const auto& [handle, stream] : machine.streams.all()) {
      if (!stream->capture || &stream->device != &machine.current_device()) continue;
      stream->capture->is_valid = false;
      fail(Status::CaptureUnsupported, "a stream of this context is capturing");
    }
    machine.finish_work(machine.current_device());
    report_fault(machine.current_device());
  });
}

STAND_IN_EXPORT int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call([&](Machine& machine) {
    *total = Memory::kDeviceBytes;
    *free = *total - machine.memory.used_bytes(machine.current_device().index);
  });
}

STAND_IN_EXPORT int cuMemAlloc_v2(Address* address, size_t bytes) {
  return call([&](Machine& machine) {
    machine.forbid_capture();
    *address = machine.memory.allocate(bytes, machine.current_device().index);
  });
}

STAND_IN_EXPORT int cuMemFree_v2(Address address) {
  return call([&](Machine& machine) { free_after_all_work(machine, address); });
}

STAND_IN_EXPORT int cuMemHostAlloc(Address* address, size_t bytes, unsigned /*flags*/) {
  return call([&](Machine& machine) {
    machine.current_device();
    machine.forbid_capture();
    *address = machine.memory.allocate(bytes, Memory::kHost);
  });
}

/// This is how a test lets kernels use memory of its own.
STAND_IN_EXPORT int cuMemHostRegister_v2(std::byte* address, size_t bytes, unsigned /*flags*/) {
  return call([&](Machine& machine) { machine.memory.pin({address, bytes}); });
}

STAND_IN_EXPORT int cuMemHostUnregister(Address address) { return cuMemFree_v2(address); }

STAND_IN_EXPORT int cuMemHostGetDevicePointer_v2(Address* on_device, Address on_host, unsigned flags) {
  return call([&](Machine& machine) {
    machine.current_device();
    require(flags == 0 && !is_pageable(machine, on_host), Status::InvalidValue, "the memory is not pinned");
    *on_device = on_host;
  });
}

STAND_IN_EXPORT int cuPointerGetAttribute(int* value, int attribute, Address address) {
  constexpr int kMemoryType = 2;
  constexpr int kDeviceOrdinal = 9;
  return call([&](Machine& machine) {
    machine.memory.reach(address, 1);
    require(attribute == kMemoryType || attribute == kDeviceOrdinal, Status::InvalidValue, "unknown attribute");
    const int device = machine.memory.find(address)->device;
    *value = attribute == kDeviceOrdinal ? std::max(device, 0) : device == Memory::kHost ? 1 : 2;
  });
}

/// Pageable memory is read at once, and pinned memory when the stream gets there.
STAND_IN_EXPORT int cuMemcpyHtoDAsync_v2(Address to, Address from, size_t bytes, void* stream) {
  return call([&](Machine& machine) {
    if (bytes == 0 || !is_pageable(machine, from)) return enqueue_copy(machine, to, from, bytes, stream);
    machine.memory.reach(to, bytes);
    const std::vector<std::byte> staged(Memory::on_host(from), Memory::on_host(from) + bytes);
    machine.stream(stream)->enqueue(
        [=, &memory = machine.memory] { std::memcpy(memory.reach(to, bytes), staged.data(), bytes); });
  });
}

/// A copy into pageable memory waits for the stream.
STAND_IN_EXPORT int cuMemcpyDtoHAsync_v2(Address to, Address from, size_t bytes, void* handle) {
  return call([&](Machine& machine) {
    if (bytes == 0 || !is_pageable(machine, to)) return enqueue_copy(machine, to, from, bytes, handle);
    machine.forbid_capture();
    Stream& stream = *machine.stream(handle);
    stream.run_until(stream.enqueued());
    report_fault(stream.device);
    std::memcpy(Memory::on_host(to), machine.memory.reach(from, bytes), bytes);
  });
}

STAND_IN_EXPORT int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, void* stream) {
  return call([&](Machine& machine) { enqueue_copy(machine, to, from, bytes, stream); });
}

STAND_IN_EXPORT int cuMemcpyPeerAsync(Address to, Device* to_context, Address from, Device* from_context, size_t bytes,
                                      void* stream) {
  return call([&](Machine& machine) {
    for (const auto& [address, context] : {std::pair(to, to_context), std::pair(from, from_context)}) {
      const Memory::Allocation* const allocation = machine.memory.find(address);
      require(allocation != nullptr && allocation->device == context->index, Status::InvalidValue,
              "the memory is not that context's");
    }
    enqueue_copy(machine, to, from, bytes, stream);
  });
}

STAND_IN_EXPORT int cuMemsetD8Async(Address address, unsigned char value, size_t bytes, void* stream) {
  return call([&](Machine& machine) {
    if (bytes == 0) return;
    machine.memory.reach(address, bytes);
    machine.stream(stream)->enqueue(
        [=, &memory = machine.memory] { std::memset(memory.reach(address, bytes), value, bytes); });
  });
}

}  // namespace stand_in
// NOLINTEND(readability-identifier-naming)
