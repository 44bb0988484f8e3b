#pragma once

#include "codegen/lower/gpu/lowering.h"

namespace hagane::codegen::gpu {

/// A merge sort in which each element finds its own place, by a binary search of the neighbouring run. Runs grow in
/// shared memory until they fill a block, and from there with one launch for each doubling.
void lower_sort(const ir::Kernel& kernel, Lowering& lowering);

}  // namespace hagane::codegen::gpu
