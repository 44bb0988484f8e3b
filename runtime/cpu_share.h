#pragma once

namespace hagane::runtime {

/// Says how many processes, this one included, run on its CPUs. Unless the number of threads is set, it is their share.
void share_cpus_with(int processes);

}  // namespace hagane::runtime
