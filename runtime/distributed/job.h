// The processes that a launcher has started together. The first call of any function here joins them, and has to be
// made by all. Without a launcher the job is this process alone. Groups go by number, and 0 is all of the job.
#pragma once

#include "ir/external.h"

namespace hagane::runtime::distributed {

int rank_in(int group);
int size_of(int group);
/// Among the ranks on this host.
int local_rank();

/// A new group of the ranks that give the same color, in their present order. All of the group have to call it.
int split(int group, int color, const ir::Origin& origin);

struct Statistics {
  int64_t buckets = 0;  // that this rank has started
  int64_t rounds = 0;   // that they went in: more, if the ranks' buckets differ
  double seconds_waiting = 0;
};

Statistics statistics();

}  // namespace hagane::runtime::distributed
