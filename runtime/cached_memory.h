#pragma once

namespace hagane::runtime {

/// Gives the blocks that the allocator has cached back to the system, for when their sizes will not be asked for again.
void release_cached_memory();

}  // namespace hagane::runtime
