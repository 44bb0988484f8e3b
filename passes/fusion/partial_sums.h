#pragma once

#include <array>
#include <vector>

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// The blocks of a band that add to one set of partial sums, one after the other.
struct Strand {
  ir::Expr number = 0;
  ir::Expr count = 1;
  ir::Expr blocks_before = 0;  // in this strand
};

/// The buffers that a contraction's two factors are made of.
std::vector<int> multiplied_buffers(const ir::Kernel& contraction);

/// Splits a contraction into one that only adds its products to the strand's sums, in a new buffer, and a kernel that
/// totals all strands and does the rest. The first keeps the axes.
std::array<ir::Kernel, 2> split_off_epilogue(KernelGraph& graph, const ir::Kernel& contraction, const Strand& strand);

}  // namespace hagane::passes
