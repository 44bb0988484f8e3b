#include "runtime/cuda/device.h"

#include <algorithm>
#include <array>

#include "ir/diagnostics.h"
#include "runtime/cuda/per_device.h"

namespace hagane::runtime::cuda {
namespace {

constexpr ir::Origin kOrigin = {.op = "cuda"};
constexpr int kOldestArchitecture = 80;

int count_devices() {
  int count = 0;
  driver().device_count(&count);
  return std::min(count, Device::kMaxCount);
}

[[noreturn]] void fail_to_find(int index) {
  ir::fail(kOrigin, "there is no device cuda:{}: the driver shows {}", index, count_devices());
}

struct OpenedDevice : Device {
  explicit OpenedDevice(int ordinal) : Device{} {
    if (ordinal >= count_devices()) fail_to_find(ordinal);
    int handle = 0;
    driver().device_get(&handle, ordinal);
    const auto attribute = [&](DeviceAttribute which) {
      int value = 0;
      driver().device_attribute(&value, which, handle);
      return value;
    };
    std::array<char, 256> text{};
    driver().device_name(text.data(), text.size() - 1, handle);

    index = ordinal;
    name = text.data();
    architecture = 10 * attribute(DeviceAttribute::CapabilityMajor) + attribute(DeviceAttribute::CapabilityMinor);
    if (architecture < kOldestArchitecture) {
      ir::fail(kOrigin, "cuda:{} ({}) is sm_{}, but Hagane needs sm_{} or later", index, name, architecture,
               kOldestArchitecture);
    }
    multiprocessors = attribute(DeviceAttribute::Multiprocessors);
    max_blocks = attribute(DeviceAttribute::MaxBlocks);
    max_shared_bytes = attribute(DeviceAttribute::MaxSharedBytes);
    driver().context_retain(&context, handle);
    int version = 0;
    driver().version(&version);
    starts_kernels_early = architecture >= 90 && version >= 12030;
  }
};

}  // namespace

int device_count() {
  try {
    return count_devices();
  } catch (const Error&) {
    return 0;
  }
}

const Device& Device::at(int index) {
  driver();  // it fails in the child of a fork, before any lock that another thread held is taken
  if (index < 0 || index >= kMaxCount) fail_to_find(index);
  return per_device<OpenedDevice>(index, index);
}

DeviceScope::DeviceScope(const Device& device) {
  ContextHandle current = nullptr;
  driver().context_current(&current);
  if (current == device.context) return;
  driver().context_push(device.context);
  pushed_ = true;
}

DeviceScope::~DeviceScope() {
  ContextHandle popped = nullptr;
  if (pushed_) driver().context_pop.unchecked(&popped);
}

void release_on(const Device& device, const std::function<void()>& release) noexcept {
  if (!driver_is_alive()) return;
  int mode = kCaptureModeRelaxed;
  driver().capture_mode.unchecked(&mode);
  try {
    const DeviceScope scope(device);
    release();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a broken context fails the next call as well
  }
  driver().capture_mode.unchecked(&mode);
}

std::optional<int> device_of(const void* address) {
  unsigned type = 0;
  // The driver refuses an address that it knows nothing of.
  if (driver().pointer_attribute.unchecked(&type, kPointerMemoryType, address) != kSuccess || type == kMemoryTypeHost)
    return std::nullopt;
  int index = 0;
  driver().pointer_attribute(&index, kPointerDeviceOrdinal, address);
  return index;
}

}  // namespace hagane::runtime::cuda
