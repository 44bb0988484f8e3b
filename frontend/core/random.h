#pragma once

#include <cstdint>

namespace hagane::detail {

/// Each draw of random numbers is one Philox stream. The count of streams lives on the host and not in a tensor, so
/// that threads calling one compiled function get different numbers without a lock.
struct Streams {
  int64_t seed;
  int64_t first;
};

Streams reserve_streams(int64_t count);

}  // namespace hagane::detail
