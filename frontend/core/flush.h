#pragma once

// Running what has been recorded. A flush computes all of a thread's pending storages in one program for each device,
// so that a loop which records the same ops each time also flushes the same graphs. Everything here needs an OpScope.

#include "frontend/core/storage.h"

namespace hagane::detail {

/// Notes that this thread has given the storage a value to compute.
void add_pending(const std::shared_ptr<Storage>& storage);

/// Settles the storages that a thread has recorded, and gives the first failure. Writes that depend on a failed op are
/// skipped, storages that it should have made keep the failure, and all others get their values.
std::shared_ptr<Failure> flush(std::thread::id recorder = std::this_thread::get_id());

/// The address of the storage's current value. Throws if it has a failure to report.
std::byte* settle(Storage& storage);

/// Lets a settled storage's memory be overwritten: pending readers run, and the tape gets a copy if it needs one.
void release_readers(Storage& storage);

/// Flushes, with `values` too. Gives a settled storage for each: on `device`, or else wherever it reads from.
std::vector<std::shared_ptr<Storage>> compute(std::span<const Value> values, std::optional<Device> device = {});

}  // namespace hagane::detail
