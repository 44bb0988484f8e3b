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
/// Makes those the next streams of the process.
void resume_streams(Streams next);

/// While it lives this thread draws from a seed of its own, and leaves the streams of the process as they are.
class OwnRandomNumbers {
 public:
  explicit OwnRandomNumbers(uint64_t seed);
  ~OwnRandomNumbers();
  OwnRandomNumbers(const OwnRandomNumbers&) = delete;
  OwnRandomNumbers& operator=(const OwnRandomNumbers&) = delete;

 private:
  Streams next_;
  Streams* outer_;
};

}  // namespace hagane::detail
