#pragma once

#include <source_location>

namespace hagane {

/// Sets how many threads, the calling one included, work on one call or one compile, for the whole process.
/// A function is split into tasks for the count in force when it is compiled, and runs correctly with any other.
void set_num_threads(int count, std::source_location where = std::source_location::current());

/// Unless it was set, the number of CPUs in the process's affinity mask, or its cgroups' quota if that is less.
int get_num_threads();

}  // namespace hagane
