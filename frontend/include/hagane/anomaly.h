// Finding the op that made a NaN or an infinity.
#pragma once

#include <hagane/tensor.h>

namespace hagane::autograd {

/// Whether this thread's ops, and their derivatives, are checked.
bool is_anomaly_enabled();
/// While it is on, an op that makes a NaN or an infinity is an Error that names it and its line.
void set_detect_anomaly(bool enabled, Location where = Location::current());

/// Turns it on for as long as it lives.
class [[nodiscard]] DetectAnomalyGuard {
 public:
  explicit DetectAnomalyGuard(Location where = Location::current());
  ~DetectAnomalyGuard();
  DetectAnomalyGuard(const DetectAnomalyGuard&) = delete;
  DetectAnomalyGuard& operator=(const DetectAnomalyGuard&) = delete;

 private:
  bool previous_;
};

inline DetectAnomalyGuard detect_anomaly(Location where = Location::current()) { return DetectAnomalyGuard(where); }

}  // namespace hagane::autograd
