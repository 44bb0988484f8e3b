#include "frontend/core/odd_sizes.h"

namespace hagane::detail {
namespace {

thread_local std::weak_ptr<void> expectation;

}  // namespace

std::shared_ptr<void> expect_odd_sizes() {
  std::shared_ptr<void> held = expectation.lock();
  if (!held) expectation = held = std::make_shared<bool>();
  return held;
}

bool are_sizes_odd() { return !expectation.expired(); }

}  // namespace hagane::detail
