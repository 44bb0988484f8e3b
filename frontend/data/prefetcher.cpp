#include "frontend/data/prefetcher.h"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

namespace hagane::detail {

class Prefetcher::Worker {
 public:
  Worker(const std::function<Batch(int64_t)>& make, int64_t first, int64_t end, int64_t ahead)
      : thread_([this, &make, first, end, ahead] { work(make, first, end, ahead); }) {}

  ~Worker() {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  bool is_in_this_process() const { return process_ == getpid(); }

  Batch take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty(); });
    std::future<Batch> batch = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return batch.get();
  }

 private:
  void work(const std::function<Batch(int64_t)>& make, int64_t first, int64_t end, int64_t ahead) {
    for (int64_t next = first; next < end; ++next) {
      std::packaged_task<Batch()> task([&] { return make(next); });
      task();
      std::unique_lock lock(mutex_);
      ready_.push_back(task.get_future());
      changed_.notify_all();
      changed_.wait(lock, [&] { return is_stopping_ || std::ssize(ready_) < ahead; });
      if (is_stopping_) return;
    }
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::future<Batch>> ready_;
  bool is_stopping_ = false;
  std::thread thread_;
};

Prefetcher::Prefetcher(std::function<Batch(int64_t)> make, int64_t first, int64_t end, int64_t ahead)
    : make_(std::move(make)), next_(first) {
  if (ahead > 0) worker_ = std::make_unique<Worker>(make_, first, end, ahead);
}

Prefetcher::~Prefetcher() { abandon_worker_of_parent(); }

Prefetcher::Batch Prefetcher::take() {
  abandon_worker_of_parent();
  const int64_t batch = next_++;
  return worker_ ? worker_->take() : make_(batch);
}

/// Its thread did not come along, so it can be neither waited for nor destroyed.
void Prefetcher::abandon_worker_of_parent() {
  if (worker_ && !worker_->is_in_this_process()) std::ignore = worker_.release();
}

}  // namespace hagane::detail
