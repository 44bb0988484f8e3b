#pragma once

#include "frontend/core/storage.h"

namespace hagane::detail {

/// Settles pending storages with one program on `device`, in place where nothing else needs their old values. Costly
/// values that the tape holds are kept too. If it throws, those still pending are as they were.
void evaluate(std::vector<std::shared_ptr<Storage>> storages, Device device);

/// Throws if one of these nodes fails, and changes nothing.
void run_checks(std::span<Node* const> nodes, Device device);

/// Gives a computed value a copy of its memory, so that the original can be overwritten.
void move_to_copy(const Value& leaf);

}  // namespace hagane::detail
