#pragma once

#include <utility>

#include "runtime/cuda/driver.h"

namespace hagane::testing {

/// Counts the calls of one of the driver's functions while it lives. For one thread.
template <auto member>
class DriverCalls {
 public:
  /// The first `refusals` of them fail for lack of memory.
  explicit DriverCalls(int refusals = 0) {
    count = 0;
    refusals_ = refusals;
    replace(function().unchecked);
  }
  ~DriverCalls() { function().unchecked = original_; }
  DriverCalls(const DriverCalls&) = delete;
  DriverCalls& operator=(const DriverCalls&) = delete;

  static inline int count = 0;

 private:
  using Driver = runtime::cuda::Driver;

  static auto& function() { return const_cast<Driver&>(runtime::cuda::driver()).*member; }

  template <class... Parameters>
  static void replace(runtime::cuda::Result (*&pointer)(Parameters...)) {
    original_ = std::exchange(pointer, [](Parameters... arguments) {
      return count++ < refusals_ ? runtime::cuda::kOutOfMemory : original_(arguments...);
    });
  }

  static inline int refusals_ = 0;
  static inline decltype((std::declval<Driver>().*member).unchecked) original_ = nullptr;
};

}  // namespace hagane::testing
