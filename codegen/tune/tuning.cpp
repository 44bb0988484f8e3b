#include "codegen/tune/tuning.h"

#include <cmath>

namespace hagane::codegen {

void check_tuning(const Tuning& tuning, const ir::Origin& origin) {
  if (!std::isfinite(tuning.seconds) || tuning.seconds < 0) {
    ir::fail(origin, "tuning_seconds must be positive and finite, or 0 for the default, not {}", tuning.seconds);
  }
  if (tuning.seconds > 0 && !tuning.search) {
    ir::fail(origin, "tuning_seconds is {}, but only the mode max-autotune tunes", tuning.seconds);
  }
}

}  // namespace hagane::codegen
