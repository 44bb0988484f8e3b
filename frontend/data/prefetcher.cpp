#include "frontend/data/prefetcher.h"

namespace hagane::detail {

Prefetcher::Prefetcher(std::function<Batch(int64_t)> make, int64_t first, int64_t end, int64_t ahead)
    : make_(std::move(make)), next_(first) {
  if (ahead > 0) thread_ = std::thread([this, end, ahead] { work(end, ahead); });
}

Prefetcher::~Prefetcher() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

Prefetcher::Batch Prefetcher::take() {
  if (!thread_.joinable()) return make_(next_++);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !ready_.empty(); });
  std::future<Batch> batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  return batch.get();
}

void Prefetcher::work(int64_t end, int64_t ahead) {
  for (; next_ < end; ++next_) {
    std::packaged_task<Batch()> task([&] { return make_(next_); });
    task();
    std::unique_lock lock(mutex_);
    ready_.push_back(task.get_future());
    changed_.notify_all();
    changed_.wait(lock, [&] { return is_stopping_ || std::ssize(ready_) < ahead; });
    if (is_stopping_) return;
  }
}

}  // namespace hagane::detail
