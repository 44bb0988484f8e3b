#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/plan.h"

namespace hagane::passes {

/// "512 B", "1.5 MiB"
std::string byte_size(int64_t bytes);

/// A line such as "24 x 8.0 MiB from linear (model.cpp:41)" for each of the few kinds of buffer that take the most.
std::vector<std::string> largest_buffers(std::span<const LiveBuffer> buffers, std::span<const int64_t> symbols);

}  // namespace hagane::passes
