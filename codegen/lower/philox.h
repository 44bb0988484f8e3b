#pragma once

#include "codegen/lower/number.h"

namespace hagane::codegen {

/// The `philox` primitive: 64 bits of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). All are i64.
Number philox(Number seed, Number stream, Number position);

}  // namespace hagane::codegen
