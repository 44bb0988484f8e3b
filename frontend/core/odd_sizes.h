#pragma once

// The first size that code runs with gets a program of its own, and later ones share a general program, which may sum
// in another order. A loader's smaller last batch would thus make the bits depend on where a run has been resumed. So
// what runs on it keeps a history of sizes apart, and gets its own programs whenever it comes.

#include <memory>

namespace hagane::detail {

/// This thread's sizes are odd for as long as the result lives.
std::shared_ptr<void> expect_odd_sizes();
bool are_sizes_odd();

}  // namespace hagane::detail
