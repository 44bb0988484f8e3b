// Symbolic layouts and types at the sizes of one call. Each thread remembers those that it made lately, so that a call
// with sizes that it has met before allocates none.
#pragma once

#include <memory>
#include <span>

#include "frontend/core/layout.h"

namespace hagane::detail {

std::shared_ptr<const Layout> concrete_layout(const Layout& symbolic, std::span<const int64_t> symbols);
std::shared_ptr<const ir::TensorType> concrete_type(const ir::TensorType& symbolic, std::span<const int64_t> symbols);

}  // namespace hagane::detail
