#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

/// A stand-in for NVIDIA's driver, NVRTC and cuBLASLt, through which tests run the CUDA back end with no GPU. It shares
/// no code with Hagane, and is stricter than the hardware: what CUDA leaves undefined is an error here, or poison.
namespace stand_in {

/// The values of `CUresult`.
enum class Status : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  InvalidDevice = 101,
  InvalidImage = 200,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  NotReady = 600,
  IllegalAddress = 700,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
};

struct Failure : std::runtime_error {
  Failure(Status status, const std::string& reason) : std::runtime_error(reason), status(status) {}

  Status status;
};

template <class... Arguments>
[[noreturn]] void fail(Status status, fmt::format_string<Arguments...> reason, Arguments&&... arguments) {
  throw Failure(status, fmt::format(reason, std::forward<Arguments>(arguments)...));
}

inline void require(bool condition, Status status, const char* reason) {
  if (!condition) throw Failure(status, reason);
}

/// Memory that nothing has written is full of this, which makes a NaN of every floating-point type.
inline constexpr int kPoison = 0xff;

}  // namespace stand_in

/// The library exports nothing else.
#define STAND_IN_EXPORT extern "C" __attribute__((visibility("default")))
