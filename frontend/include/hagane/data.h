#pragma once

#include <hagane/files.h>

#include <iterator>

namespace hagane {

/// Which of several ranks a loader serves, as `ProcessGroup::sampler` gives it. All ranks go through the same order, in
/// batches that are `ranks` times as large, and deal each out in turn. A last one that cannot be dealt out evenly is
/// filled up from the start of the epoch.
struct DistributedSampler {
  int rank = 0;
  int ranks = 1;
};

struct DataLoaderOptions {
  int64_t batch_size = 1;
  /// A new order for each epoch, which depends only on `seed` and the epoch's number.
  bool shuffle = false;
  /// Leaves out the last batch if it would be smaller.
  bool drop_last = false;
  uint64_t seed = 0;
  /// How many batches a background thread keeps ready. With 0 there is no thread.
  int64_t prefetch = 2;
  DistributedSampler sampler = {};
};

/// Hands out a data set in batches. One pass over it is an epoch:
///
///   DataLoader loader({images, labels}, {.batch_size = 128, .shuffle = true});
///   while (loader.epoch() < 10) {
///     for (const std::vector<Tensor>& batch : loader) step(batch[0], batch[1]);
///   }
class DataLoader {
 public:
  using Batch = std::vector<Tensor>;

  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    const Batch& operator*() const { return batch_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return batch_.empty(); }

   private:
    friend class DataLoader;
    DataLoader* loader_ = nullptr;
    uint64_t pass_ = 0;
    Batch batch_;
  };

  /// Example i is row i of each tensor.
  explicit DataLoader(std::vector<Tensor> tensors, const DataLoaderOptions& options = {},
                      Location where = Location::current());
  /// Example i is `example(i)`, whose tensors are stacked. It runs on the background thread, where its random numbers
  /// depend only on the seed, the epoch and the batch. What it throws is thrown when that batch is due.
  DataLoader(int64_t examples, std::function<std::vector<Tensor>(int64_t)> example,
             const DataLoaderOptions& options = {}, Location where = Location::current());
  DataLoader(DataLoader&& other) noexcept;
  ~DataLoader();

  /// The number of batches in an epoch.
  int64_t size() const;
  /// How many epochs have ended. One that is left early ends when the next begins.
  int64_t epoch() const;

  /// Begins an epoch, or after `load_state_dict` goes on with the saved one.
  Iterator begin(Location where = Location::current());
  std::default_sentinel_t end() const { return {}; }

  /// Its place: the epoch, and how many of its batches have been handed out.
  StateDict state_dict() const;
  /// Throws, and changes nothing, if the state is that of a loader with other batches.
  void load_state_dict(const StateDict& state, Location where = Location::current());

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hagane
