#include "runtime/cuda/failure.h"

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/cuda/context.h"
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
    driver().memory_allocate(&status_, sizeof(DeviceStatus));
    void* pinned = nullptr;
    driver().host_allocate(&pinned, sizeof(Pinned), kHostAllocPortable | kHostAllocDeviceMap);
    pinned_ = new (pinned) Pinned;
    driver().host_on_device(&pinned_->clean.report, pinned, 0);
    clear();
  }

  void* status() const { return status_; }
  bool has_report() const { return std::atomic_ref(pinned_->report.check).load(std::memory_order_acquire) != 0; }

  /// The number that the next report to be taken gets, from 1.
  int64_t next_number() const { return next_number_; }

  /// Takes the report if there is one. It gives the latest, unless its number is below `first`.
  std::optional<Status> report_since(int64_t first) {
    const std::scoped_lock lock(mutex_);
    if (has_report()) {
      const DeviceScope scope(device_);
      wait_for_context(device_);  // all that was queued after the failure must still see it
      latest_ = pinned_->report;
      clear();
      ++next_number_;
    }
    return first < next_number_ ? std::optional(latest_) : std::nullopt;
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
  Status latest_;
  std::atomic<int64_t> next_number_ = 1;
};

/// For each device, the number of the first report that would concern this thread's work, or 0 if it has none there.
thread_local std::array<int64_t, Device::kMaxCount> first_concerning = {};

}  // namespace

void* status_address(const Device& device) { return per_device<Mailbox>(device).status(); }

int64_t register_checks(std::span<const Check> checks) { return Sites::instance().add(checks); }

void throw_if_reported(const Device& device) {
  if (per_device<Mailbox>(device).has_report()) throw_if_failed(device);
}

void depend_on_status(const Device& device) {
  int64_t& first = first_concerning[device.index];
  if (first == 0) first = per_device<Mailbox>(device).next_number();
}

void throw_if_failed(const Device& device) {
  depend_on_status(device);
  const int64_t first = std::exchange(first_concerning[device.index], 0);
  if (const std::optional<Status> report = per_device<Mailbox>(device).report_since(first))
    Sites::instance().report(*report);
}

}  // namespace hagane::runtime::cuda
