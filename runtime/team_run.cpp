#include "runtime/team_run.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/between_steps.h"
#include "runtime/thread_pool.h"
#include "runtime/wait_point.h"

namespace hagane::runtime {
namespace {

/// Tasks are numbered through the whole call, step after step: that number is a task's ticket.
using Ticket = int64_t;

/// How far one seat's shares have been claimed. One cursor serves all steps: tickets only grow, and nobody claims from
/// a step before they have seen every share of the earlier ones run out.
class alignas(kAlignment) Cursor {
 public:
  /// The next unclaimed ticket in [begin, end).
  std::optional<Ticket> claim(Ticket begin, Ticket end) {
    Ticket seen = next_.load(std::memory_order_relaxed);
    while (true) {
      const Ticket ticket = std::max(seen, begin);
      if (ticket >= end) return std::nullopt;
      if (next_.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) return ticket;
    }
  }

 private:
  std::atomic<Ticket> next_ = 0;
};

/// The failed check with the lowest ticket. Tasks before it still run and those after it do not, so in the end it is
/// the one that a single thread would have met.
class FirstFailure {
 public:
  bool precedes(Ticket ticket) const { return ticket_.load(std::memory_order_relaxed) < ticket; }

  void record(Ticket ticket, const Step& step, const Status& status) {
    const std::scoped_lock lock(mutex_);
    if (precedes(ticket)) return;
    ticket_.store(ticket, std::memory_order_relaxed);
    step_ = &step;
    status_ = status;
  }

  void report() const {
    if (step_ != nullptr) report_failure(*step_, status_);
  }

 private:
  std::atomic<Ticket> ticket_ = INT64_MAX;
  std::mutex mutex_;
  const Step* step_ = nullptr;
  Status status_;
};

/// A zeroed array that takes nothing from the heap.
template <class T>
class CallArray {
 public:
  explicit CallArray(int64_t size) : memory_(size * sizeof(T)), items_(reinterpret_cast<T*>(memory_.data())) {
    std::uninitialized_value_construct_n(items_, size);
  }

  T& operator[](int64_t index) { return items_[index]; }

 private:
  CallMemory memory_;
  T* items_;
};

class TeamRun {
 public:
  TeamRun(std::span<const Step> steps, std::span<const int64_t> tasks, Call& call, int seats)
      : steps_(steps), tasks_(tasks), call_(call), seats_(seats), cursors_(seats), tasks_done_(std::ssize(steps)) {}

  void run() {
    // Whoever claims a task finishes it before leaving, so all is done once the team has broken up.
    run_team(seats_, [this](int seat) { walk_steps(seat); });
    failure_.report();
  }

 private:
  bool is_finished(int step) { return tasks_done_[step] == tasks_[step]; }

  void walk_steps(int seat) {
    int known_finished = 0;
    Ticket first = 0;
    for (int step = 0; step < std::ssize(steps_); first += tasks_[step++]) {
      const bool is_for_this_seat = tasks_[step] > 1 || (tasks_[step] == 1 && seat == 0);
      if (!is_for_this_seat) continue;
      for (; known_finished < steps_[step].after; ++known_finished) {
        progress_.wait_until([&] { return is_finished(known_finished); });
      }
      if (const int64_t done = work_on(step, first, seat); done > 0) {
        tasks_done_[step] += done;
        if (is_finished(step)) progress_.notify();
      }
      if (seat == 0) between_steps();
    }
  }

  /// Runs tasks of the step until none is left unclaimed, and returns how many this seat took.
  int64_t work_on(int step, Ticket first, int seat) {
    const Call::Launcher launcher = call_.bind(steps_[step], seat);
    const auto run_task = [&](Ticket ticket) {
      if (failure_.precedes(ticket)) return;
      const Status status = launcher.run(ticket - first);
      if (status.check != 0) failure_.record(ticket, steps_[step], status);
    };
    if (tasks_[step] == 1) {
      run_task(first);
      return 1;
    }

    const auto share_start = [&](int owner) { return first + (tasks_[step] * owner + seats_ - 1) / seats_; };
    int64_t done = 0;
    for (int distance = 0; distance < seats_; ++distance) {
      const int owner = (seat + distance) % seats_;
      const Ticket begin = share_start(owner);
      const Ticket end = share_start(owner + 1);
      for (; const std::optional<Ticket> ticket = cursors_[owner].claim(begin, end); ++done) run_task(*ticket);
    }
    return done;
  }

  std::span<const Step> steps_;
  std::span<const int64_t> tasks_;
  Call& call_;
  int seats_;
  FirstFailure failure_;
  CallArray<Cursor> cursors_;
  CallArray<std::atomic<int64_t>> tasks_done_;
  WaitPoint progress_;
};

}  // namespace

void run_in_team(std::span<const Step> steps, std::span<const int64_t> tasks, Call& call, int seats) {
  TeamRun(steps, tasks, call, seats).run();
}

}  // namespace hagane::runtime
