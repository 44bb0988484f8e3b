#pragma once

#include <cstdint>
#include <functional>

namespace hagane::runtime {

inline constexpr int kMaxThreads = 1024;

/// `set_num_threads` without its check. With 0, the count follows the CPUs again.
void choose_thread_count(int count);

/// Says how many processes, this one included, run on its CPUs. Unless the number of threads is set, it is their share.
void share_cpus_with(int processes);

/// What each member of a team runs, given its seat. It must not throw.
using TeamWork = std::function<void(int seat)>;

/// Runs `work(0)` on the calling thread, invites the pool's threads to seats 1 to `seats - 1`, and returns once all
/// who came have left. Any of them may stay away: they are slow to wake, or another caller has the pool. So seat 0
/// must be able to do everything alone, and a seat may wait for work that another has begun, but never for a seat.
void run_team(int seats, const TeamWork& work);

/// While one that is `enabled` lives, the pool's threads that this thread invites stay awake long after their work,
/// so that the next call need not wake them. They yield their CPUs to whoever else wants them.
class HotWorkers {
 public:
  explicit HotWorkers(bool enabled);
  ~HotWorkers();
  HotWorkers(const HotWorkers&) = delete;
  HotWorkers& operator=(const HotWorkers&) = delete;

 private:
  bool enabled_;
};

/// Calls `work` for each index below `count`, on up to `get_num_threads()` threads. If any call throws, no more are
/// begun, and the exception of the lowest index is thrown on. A fork waits for it.
void parallel_for(int64_t count, const std::function<void(int64_t index)>& work);

/// A host's way to call `work` for each index below `count`, in any order and on any threads, even just one.
using HostParallelFor = void (*)(int count, const TeamWork& work);

/// Makes teams out of a host's threads, since two pools that spin in one process ruin each other. Seat 0 then goes to
/// the first thread to arrive. Null brings Hagane's own pool back.
void borrow_threads(HostParallelFor host);

}  // namespace hagane::runtime
