#pragma once

#include <cstdint>

namespace stand_in {

enum class Access { Read, Write, Atomic };

/// Of the running thread: that it is aligned, in bounds, and no race. It says whether the memory is global.
bool check_access(Access access, const void* address, int64_t bytes, int alignment);

}  // namespace stand_in
