#pragma once

#include <string_view>
#include <variant>

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Why two kernels stay apart, as the end of a sentence for the dump.
using Refusal = std::string_view;

/// One kernel that does the work of both, if that is possible and likely to pay. `first` does not depend on `second`.
/// They are lined up so that they touch the same element of the buffer `shared` at the same time. What `second` loads
/// from `first` is handed over in registers, but every store stays.
std::variant<ir::Kernel, Refusal> merge_pair(const KernelGraph& graph, const ir::Kernel& first,
                                             const ir::Kernel& second, int shared);

}  // namespace hagane::passes
