#pragma once

#include "runtime/distributed/network.h"

namespace hagane::runtime::distributed {

/// All ranks of the job, or null if no launcher has started this process. An Error says why they cannot be reached.
std::unique_ptr<Network> join_launched_job();

/// Divides the CPUs that the ranks of one host may run on among them, and gives this rank's number there.
int share_host(Network& job);

}  // namespace hagane::runtime::distributed
