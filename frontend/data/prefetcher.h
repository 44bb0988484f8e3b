#pragma once

#include <hagane/tensor.h>

namespace hagane::detail {

/// Makes the batches from `first` up to `end`, in order, on a thread that stays at most `ahead` of them in front.
/// With 0 there is no thread, nor is there in a forked child. `make` records ops, so nothing here may be called under
/// an OpScope.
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
  class Worker;

  void abandon_worker_of_parent();

  std::function<Batch(int64_t)> make_;
  int64_t next_;  // to be taken
  std::unique_ptr<Worker> worker_;
};

}  // namespace hagane::detail
