#pragma once

#include <cstdint>

namespace hagane::passes {

/// What a graph is compiled for. Most passes do not care.
enum class Processor : uint8_t { Cpu, Gpu };

}  // namespace hagane::passes
