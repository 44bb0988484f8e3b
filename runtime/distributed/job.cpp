#include "runtime/distributed/job.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/between_steps.h"
#include "runtime/distributed/channel.h"
#include "runtime/distributed/launcher.h"
#include "runtime/distributed/watchdog.h"

namespace hagane::runtime::distributed {
namespace {

using Clock = std::chrono::steady_clock;
using ir::ExternalMemory;

/// Ranks that are this late are compiling or writing files, and need the CPU more than a waiting one does.
constexpr double kSecondsBeforeSleep = 0.02;
constexpr std::chrono::microseconds kNap(500);

class Job {
 public:
  static Job& instance() {
    static Job& job = *new Job;
    return job;
  }

  /// Null in a job of one.
  Network* network(int group) {
    const std::scoped_lock lock(mutex_);
    return channels_.empty() ? nullptr : &channels_.at(group).network();
  }

  int split(int group, int color, const ir::Origin& origin) {
    if (network(group) == nullptr) return 0;
    wait_for(*start({.group = group}, {.origin = origin}, ExternalMemory::Host));
    const std::scoped_lock lock(mutex_);
    channels_.emplace_back(channels_[group].network().split(color));
    return static_cast<int>(channels_.size()) - 1;
  }

  Statistics statistics() {
    const std::scoped_lock lock(mutex_);
    Statistics all = statistics_;
    for (const Channel& channel : channels_) all.rounds += channel.rounds;
    return all;
  }

  int local_rank = 0;

 private:
  Job() {
    std::unique_ptr<Network> all = join_launched_job();
    if (!all) return;
    run_watched("for the others on its host", [&] { local_rank = share_host(*all); });
    if (all->owns_mpi()) on_exit([](int status, void* job) { static_cast<Job*>(job)->leave(status); }, this);
    channels_.emplace_back(std::move(all));
    for (const ExternalMemory memory : {ExternalMemory::Host, ExternalMemory::Gpu}) bind_calls(memory);
  }

  /// A ticket on the host holds a number. One on a GPU is known by its address.
  void bind_calls(ExternalMemory memory) {
    const auto begin = [this, memory](const ir::ExternalCall& call) {
      std::shared_ptr<Transfer> transfer = start(collective_of(call.numbers, call.origin), call, memory);
      // Nothing looks after messages between the launches of a GPU, whose host is ahead of it anyway.
      if (memory == ExternalMemory::Gpu) wait_for(*transfer);
      return transfer;
    };
    const auto finish = [this](Transfer& transfer, const ir::ExternalCall& call) {
      wait_for(transfer);
      transfer.deliver(call);
    };
    const auto number_of = [memory](const std::vector<ir::ExternalBuffer>& buffers, const ir::Origin& origin) {
      if (buffers.size() != 1 || bytes_of(buffers[0]) != sizeof(int64_t)) fail(origin, "a ticket is one i64[]");
      return memory == ExternalMemory::Gpu ? std::nullopt : std::optional(static_cast<int64_t*>(buffers[0].data));
    };

    bind_external(std::string(ir::kCollective), memory,
                  [=](const ir::ExternalCall& call) { finish(*begin(call), call); });
    bind_external(std::string(ir::kStartCollective), memory, [=, this](const ir::ExternalCall& call) {
      const std::optional<int64_t*> number = number_of(call.results, call.origin);
      std::shared_ptr<Transfer> transfer = begin(call);
      const std::scoped_lock lock(mutex_);
      const int64_t ticket = number ? (** number = --last_ticket_) : reinterpret_cast<intptr_t>(call.results[0].data);
      started_[ticket] = std::move(transfer);
    });
    bind_external(std::string(ir::kWaitForCollective), memory, [=, this](const ir::ExternalCall& call) {
      const std::optional<int64_t*> number = number_of(call.operands, call.origin);
      std::unique_lock lock(mutex_);
      const auto entry = started_.extract(number ? **number : reinterpret_cast<intptr_t>(call.operands[0].data));
      lock.unlock();
      if (!entry) fail(call.origin, "no collective has been started for the ticket");
      finish(*entry.mapped(), call);
    });
  }

  std::shared_ptr<Transfer> start(ir::Collective collective, const ir::ExternalCall& call, ExternalMemory memory,
                                  bool is_farewell = false) {
    const std::scoped_lock lock(mutex_);
    if (!failure_.empty()) throw Error(failure_);
    if (collective.group >= std::ssize(channels_)) fail(call.origin, "there is no process group {}", collective.group);
    Channel& channel = channels_[collective.group];
    const auto make = memory == ExternalMemory::Gpu ? transfer_on_gpu : transfer_on_host;
    std::shared_ptr<Transfer> transfer = make(std::move(collective), call, channel.network());
    transfer->is_farewell = is_farewell;
    channel.add(transfer);
    ++statistics_.buckets;
    advance();
    return transfer;
  }

  /// After a failure the ranks are out of step for good, so every later collective reports it too.
  void advance() noexcept {
    try {
      for (Channel& channel : channels_) {
        if (failure_.empty()) channel.advance();
      }
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
    const bool is_busy = failure_.empty() && !std::ranges::all_of(channels_, &Channel::is_idle);
    chore_between_steps.store(is_busy ? advance_if_free : nullptr, std::memory_order_relaxed);
  }

  static void advance_if_free() noexcept {
    Job& job = instance();
    if (const std::unique_lock lock(job.mutex_, std::try_to_lock); lock) job.advance();
  }

  void wait_for(const Transfer& transfer) {
    const Clock::time_point begin = Clock::now();
    while (true) {
      std::unique_lock lock(mutex_);
      advance();
      const double seconds = std::chrono::duration<double>(Clock::now() - begin).count();
      if (transfer.has_ended) {
        statistics_.seconds_waiting += seconds;
        return;
      }
      if (failure_.empty() && seconds > timeout()) failure_ = timeout_message(transfer);
      if (!failure_.empty()) throw Error(failure_);
      const bool has_data =
          std::ranges::any_of(channels_, [](const Channel& it) { return !it.is_idle() && !it.is_voting(); });
      lock.unlock();
      if (has_data || seconds < kSecondsBeforeSleep) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(kNap);
      }
    }
  }

  static std::string timeout_message(const Transfer& transfer) {
    if (transfer.is_farewell) {
      return fmt::format(
          "exit: rank {} has waited {} s for the others to end; if they have more to do, raise the timeout",
          transfer.rank, timeout());
    }
    const std::string place = ir::place(transfer.origin);
    return fmt::format("{}: rank {} has waited {} s for {}; another rank has died, hangs or has left it out{}",
                       transfer.origin.op, transfer.rank, timeout(), transfer.describe(0),
                       place.empty() ? "" : " (" + place + ")");
  }

  /// A rank that has failed leaves at once, for which the launcher ends the others. One that has not waits for them
  /// with a last collective, so that a rank which expects more of it learns that it is gone.
  void leave(int status) {
    if (status != 0 || getpid() != process_) return;
    try {
      wait_for(*start({}, {.origin = {"exit"}}, ExternalMemory::Host, true));
      run_watched("for MPI to end", [&] { channels_.front().network().end_mpi(); });
    } catch (const std::exception& error) {
      static_cast<void>(std::fflush(nullptr));
      abort_rank(error.what());
    }
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::deque<Channel> channels_;  // one for each group
  std::map<int64_t, std::shared_ptr<Transfer>> started_;
  int64_t last_ticket_ = 0;
  std::string failure_;
  Statistics statistics_;
};

}  // namespace

int rank_in(int group) {
  const Network* const network = Job::instance().network(group);
  return network != nullptr ? network->rank() : 0;
}

int size_of(int group) {
  const Network* const network = Job::instance().network(group);
  return network != nullptr ? network->size() : 1;
}

int local_rank() { return Job::instance().local_rank; }

int split(int group, int color, const ir::Origin& origin) { return Job::instance().split(group, color, origin); }

Statistics statistics() { return Job::instance().statistics(); }

}  // namespace hagane::runtime::distributed
