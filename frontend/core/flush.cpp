#include "frontend/core/flush.h"

#include <map>
#include <unordered_map>

#include "codegen/verify/verify.h"
#include "frontend/anomaly/checks.h"
#include "frontend/core/context.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/evaluate.h"
#include "frontend/core/executable.h"
#include "frontend/core/linearize.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/collectives.h"

namespace hagane {
namespace detail {
namespace {

using Storages = std::vector<std::shared_ptr<Storage>>;

std::vector<std::weak_ptr<Storage>>& pending_storages() {
  static auto& storages = *new std::vector<std::weak_ptr<Storage>>;
  return storages;
}

Storages take_pending(std::thread::id recorder) {
  Storages taken;
  std::erase_if(pending_storages(), [&](const std::weak_ptr<Storage>& entry) {
    std::shared_ptr<Storage> storage = entry.lock();
    if (storage && storage->recorder != recorder) return false;
    if (storage) taken.push_back(std::move(storage));
    return true;
  });
  return taken;
}

template <class Action>
std::shared_ptr<Failure> failure_of(const Action& action) {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return std::make_shared<Failure>(Failure{error.what()});
  }
}

/// Takes a storage back to its last value that `is_sound`, or leaves it with none.
template <class Predicate>
void roll_back(Storage& storage, const std::shared_ptr<Failure>& failure, const Predicate& is_sound) {
  storage.failure = failure;
  storage.value = {};
  for (; !storage.earlier.empty() && !storage.value; storage.earlier.pop_back()) {
    if (is_sound(storage.earlier.back())) storage.value = storage.earlier.back();
  }
  if (!storage.value) storage.is_pending = false;
  // The value that holds the storage's memory has to stay the first.
  if (storage.value && storage.memory && storage.earlier.empty()) storage.earlier.push_back(storage.value);
}

/// Rolls back whatever depends on the nodes that `failure_at` gives a failure for.
template <class FailureAt>
std::shared_ptr<Failure> isolate(const Storages& storages, const FailureAt& failure_at) {
  std::vector<Node*> roots;
  for (const auto& storage : storages) {
    roots.push_back(storage->value.node.get());
    for (const Value& value : storage->earlier) roots.push_back(value.node.get());
  }
  std::shared_ptr<Failure> first;
  std::unordered_map<const Node*, std::shared_ptr<Failure>> failures;
  for (Node* node : creation_order(roots)) {
    std::shared_ptr<Failure> failure;
    for (const Value& operand : node->operands) {
      if (!failure) failure = failures[operand.node.get()];
    }
    if (!failure) failure = failure_at(node);
    if (!first) first = failure;
    failures[node] = std::move(failure);
  }
  for (const auto& storage : storages) {
    if (const auto failure = failures[storage->value.node.get()]) {
      roll_back(*storage, failure, [&](const Value& value) { return !failures[value.node.get()]; });
    }
  }
  return first;
}

/// Runs the checks of each node that can fail, one at a time.
std::shared_ptr<Failure> isolate_failed_nodes(const Storages& storages, Device device) {
  return isolate(storages, [&](Node* node) {
    return can_fail(*node) ? failure_of([&] { run_checks({&node, 1}, device); }) : nullptr;
  });
}

std::shared_ptr<Failure> isolate_anomalies(const Storages& storages, Device device) {
  std::vector<Value> values;
  for (const auto& storage : storages) values.push_back(storage->value);
  const auto found = find_anomalies(values, device);
  if (found.empty()) return nullptr;
  const std::unordered_map<const Node*, std::string> anomalies(found.begin(), found.end());
  return isolate(storages, [&](const Node* node) {
    return anomalies.contains(node) ? std::make_shared<Failure>(Failure{anomalies.at(node)}) : nullptr;
  });
}

/// Leaves a storage as it was when it was last settled.
void abandon(Storage& storage, const std::shared_ptr<Failure>& failure) {
  storage.value = storage.memory ? storage.earlier.front() : Value{};
  storage.earlier.clear();
  storage.is_pending = false;
  storage.failure = failure;
}

std::shared_ptr<Failure> recover(Storages storages, Device device) {
  const auto drop_finished = [&] { std::erase_if(storages, [](const auto& storage) { return !storage->is_pending; }); };
  drop_finished();
  std::shared_ptr<Failure> first = isolate_failed_nodes(storages, device);
  drop_finished();
  if (!failure_of([&] { evaluate(storages, device); })) return first;

  // No check is at fault, so it is the likes of running out of memory.
  drop_finished();
  for (const auto& storage : storages) {
    const auto failure = failure_of([&] { evaluate({storage}, device); });
    if (!failure) continue;
    if (!first) first = failure;
    abandon(*storage, failure);
  }
  return first;
}

std::shared_ptr<Failure> abandon_all(const Storages& storages, const std::exception& error) {
  auto failure = std::make_shared<Failure>(Failure{error.what()});
  for (const auto& storage : storages) {
    if (storage->is_pending) abandon(*storage, failure);
  }
  return failure;
}

bool communicates(const Storages& storages) {
  std::vector<Node*> roots;
  for (const auto& storage : storages) {
    if (storage->is_pending) roots.push_back(storage->value.node.get());
  }
  return std::ranges::any_of(creation_order(roots), [](const Node* node) { return is_collective(*node); });
}

std::shared_ptr<Failure> settle_on(Device device, Storages storages) {
  try {
    std::shared_ptr<Failure> anomaly = context().detects_anomalies ? isolate_anomalies(storages, device) : nullptr;
    if (anomaly) std::erase_if(storages, [](const auto& storage) { return !storage->is_pending; });
    evaluate(storages, device);
    return anomaly;
  } catch (const EarlierFailure& error) {
    // On the CPU the call that failed would have thrown, and none of this would have been recorded.
    return abandon_all(storages, error);
  } catch (const codegen::Mismatch& error) {
    return abandon_all(storages, error);  // in smaller programs the fault might go unseen
  } catch (const std::exception& error) {
    // The other ranks would not run their collectives again.
    return communicates(storages) ? abandon_all(storages, error) : recover(storages, device);
  }
}

/// The CPU comes first. One of its storages is left to a GPU if it reads from there, as the gradient of a number does.
std::map<int, Storages> by_device(Storages storages) {
  std::map<int, Storages> groups;
  for (auto& storage : storages) {
    const Device device = storage->device.is_cuda() ? storage->device : storage->value.node->device;
    groups[device.is_cuda() ? device.index : -1].push_back(std::move(storage));
  }
  return groups;
}

}  // namespace

void add_pending(const std::shared_ptr<Storage>& storage) {
  ++context().pending_work;
  storage->recorder = std::this_thread::get_id();
  if (!std::exchange(storage->is_pending, true)) pending_storages().push_back(storage);
}

std::shared_ptr<Failure> flush(std::thread::id recorder) {
  Context& current = context();
  const ScopedValue<Trace*> untraced(current.trace, nullptr);
  const OutsideEnclosures outside;
  std::shared_ptr<Failure> first;
  for (auto& [gpu, storages] : by_device(take_pending(recorder))) {
    const auto failure = settle_on(gpu < 0 ? Device() : Device(Device::Type::CUDA, gpu), std::move(storages));
    if (!first) first = failure;
  }
  if (recorder == std::this_thread::get_id()) {
    current.pending_work = 0;
    current.must_flush = false;
  }
  return first;
}

std::byte* settle(Storage& storage) {
  if (storage.is_pending) flush(storage.recorder);
  report_failure(storage);
  return storage.memory->data();
}

void release_readers(Storage& storage) {
  if (storage.value.node.use_count() > 1) flush();
  if (storage.value.node.use_count() > 1) move_to_copy(storage.value);
  storage.value = {};
}

Storages compute(std::span<const Value> values, std::optional<Device> device) {
  require_no_enclosure("a gradient moves to another device");
  Storages storages;
  for (const Value& value : values) storages.push_back(make_storage(value, device.value_or(value.node->device)));
  for (const auto& storage : storages) settle(*storage);
  return storages;
}

}  // namespace detail

void synchronize(Location where) {
  if (detail::context().trace != nullptr) return;
  const detail::OpScope scope("synchronize", where);
  if (const auto failure = detail::flush()) failure->report();
}

}  // namespace hagane
