#pragma once

#include <hagane/tensor.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

namespace hagane::detail {

/// Makes the batches from `first` up to `end`, in order, on a thread that stays at most `ahead` of them in front.
/// With 0 there is no thread. `make` records ops, so nothing here may be called under an OpScope.
class Prefetcher {
 public:
  using Batch = std::vector<Tensor>;

  Prefetcher(std::function<Batch(int64_t)> make, int64_t first, int64_t end, int64_t ahead);
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// Gives the next batch, or throws what making it threw.
  Batch take();

 private:
  void work(int64_t end, int64_t ahead);

  std::function<Batch(int64_t)> make_;
  int64_t next_;  // to be made
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::future<Batch>> ready_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace hagane::detail
