#pragma once

#include <span>
#include <vector>

#include "codegen/lower/choices.h"
#include "codegen/lower/target.h"
#include "ir/kernel.h"
#include "ir/loop.h"

namespace hagane::codegen {

/// Schedules a kernel and lowers it. There is one function for each class of sizes that wants a schedule of its own.
/// A launch runs them all: at any sizes, at most one has tasks. The hints are typical values of the symbols.
std::vector<ir::loop::Function> lower(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                                      Decider& decider);

}  // namespace hagane::codegen
