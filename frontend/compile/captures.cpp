#include "frontend/compile/captures.h"

#include <hagane/setting.h>

#include <mutex>

#include "frontend/compile/trace.h"
#include "ir/forks.h"

namespace hagane {
namespace detail {
namespace {

struct Watchers {
  ir::ForkSafeMutex<> mutex;
  std::unordered_map<const Tensor*, std::vector<std::weak_ptr<std::atomic<bool>>>> by_handle;
};

Watchers& watchers() { return ir::process_wide<Watchers>(); }

}  // namespace

void watch(const Tensor& handle, const StaleFlag& flag) {
  const std::scoped_lock lock(watchers().mutex);
  auto& flags = watchers().by_handle[&handle];
  std::erase_if(flags, [&](const auto& other) { return other.expired() || other.lock() == flag; });
  flags.emplace_back(flag);
  Access::mark(handle) = kWatched;
}

void invalidate_watchers(const Tensor& handle) {
  const std::scoped_lock lock(watchers().mutex);
  for (const auto& watcher : watchers().by_handle[&handle]) {
    if (const StaleFlag flag = watcher.lock()) *flag = true;
  }
  watchers().by_handle.erase(&handle);
  Access::mark(handle) = 0;
}

uint32_t current_trace_id() { return context().trace->id(); }

void note_read_in_trace(const Tensor& handle) { context().trace->watch_if_outside(handle); }

}  // namespace detail

Setting::Setting(const char* name, int64_t value)
    : name_(name), value_(std::make_shared<std::atomic<int64_t>>(value)) {}

Setting::Setting(const Setting& other) : Setting(other.name_, other.get()) {}

Setting& Setting::operator=(const Setting& other) {
  if (this != &other) set(other.get());
  return *this;
}

int64_t Setting::get() const {
  if (detail::Trace* trace = detail::context().trace) {
    detail::SettingUse& use = trace->use_setting(value_, name_);
    use.is_guarded |= !use.written;
  }
  return *value_;
}

void Setting::set(int64_t value) {
  if (detail::Trace* trace = detail::context().trace) trace->use_setting(value_, name_).written = value;
  *value_ = value;
}

}  // namespace hagane
