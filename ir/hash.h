#pragma once

#include <cstdint>

namespace hagane::ir {

/// Folds `value` into a running hash for in-memory tables. The result depends on the order of the calls.
constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15 + 1;
  return hash ^ (hash >> 29);
}

/// Hashes any type that has a `hash()`, for unordered containers.
struct Hasher {
  template <class T>
  uint64_t operator()(const T& value) const {
    return value.hash();
  }
};

}  // namespace hagane::ir
