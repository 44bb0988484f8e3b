#include "runtime/cuda/failure.h"

#include <atomic>
#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "runtime/cuda/captures.h"
#include "runtime/cuda/per_device.h"

namespace hagane::runtime::cuda {
namespace {

constexpr int kSiteShift = 32;

/// The checks of every kernel that has been loaded. Equal lists share a site, so it grows only with the user's source.
class Sites {
 public:
  static Sites& instance() {
    static Sites& sites = *new Sites;
    return sites;
  }

  int64_t add(std::span<const Check> checks) {
    std::string key;
    for (const auto& [id, kind, origin] : checks)
      key += fmt::format("{} {} {} {}\n", id, static_cast<int>(kind), origin.op, ir::place(origin));
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = numbers_.emplace(std::move(key), std::ssize(checks_));
    if (is_new) checks_.emplace_back(checks.begin(), checks.end());
    return entry->second << kSiteShift;
  }

  [[noreturn]] void report(Status status) {
    const std::scoped_lock lock(mutex_);
    const int64_t site = status.check >> kSiteShift;
    ir::ensure(site >= 0 && site < std::ssize(checks_), "a kernel failed at a site that is unknown");
    status.check -= site << kSiteShift;
    report_failure({.checks = checks_[site]}, status);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, int64_t> numbers_;
  std::vector<std::vector<Check>> checks_;
};

/// The two ends of the way that a report takes.
class Mailbox {
 public:
  explicit Mailbox(const Device& device) : device_(device) {
    const DeviceScope scope(device);
    void* pinned = nullptr;
    driver().host_allocate(&pinned, sizeof(Pinned), kHostAllocPortable | kHostAllocDeviceMap);
    pinned_ = new (pinned) Pinned;
    driver().host_on_device(&pinned_->clean.report, pinned, 0);
    driver().memory_allocate(&status_, sizeof(DeviceStatus));
    clear();
  }

  void* status() const { return status_; }
  bool has_report() const { return std::atomic_ref(pinned_->report.check).load(std::memory_order_acquire) != 0; }

  /// Its `check` is 0 if another thread came first.
  Status take_report() {
    const DeviceScope scope(device_);
    const std::scoped_lock lock(mutex_);
    if (!has_report()) return {};
    wait_between_captures(device_);  // all that was queued after the failure must still see it
    const Status report = pinned_->report;
    clear();
    return report;
  }

 private:
  struct DeviceStatus {
    uint64_t failed = 0;
    void* report = nullptr;
  };

  struct Pinned {
    Status report;
    DeviceStatus clean;
  };

  void clear() {
    std::atomic_ref(pinned_->report.check).store(0, std::memory_order_release);
    driver().copy_to_device(status_, &pinned_->clean, sizeof(DeviceStatus), nullptr);
    driver().stream_synchronize(nullptr);
  }

  const Device& device_;
  std::mutex mutex_;
  Pinned* pinned_ = nullptr;
  void* status_ = nullptr;
};

}  // namespace

void* status_address(const Device& device) { return per_device<Mailbox>(device).status(); }

int64_t register_checks(std::span<const Check> checks) { return Sites::instance().add(checks); }

void throw_if_failed(const Stream& stream) {
  Mailbox& mailbox = per_device<Mailbox>(stream.device);
  if (!mailbox.has_report() || stream.is_capturing()) return;
  if (const Status report = mailbox.take_report(); report.check != 0) Sites::instance().report(report);
}

}  // namespace hagane::runtime::cuda
