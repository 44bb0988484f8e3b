#pragma once

#include "frontend/anomaly/probe.h"
#include "frontend/core/executable.h"

namespace hagane::detail {

/// The message for an anomaly of `graph` at these inputs. If it is a `cond` or a `while_loop`, that is run again a
/// region at a time, to name the op within it.
std::string message_for(const Anomaly& anomaly, const ir::Graph& graph, Site site, std::vector<void*> inputs,
                        std::span<const int64_t> symbols);

}  // namespace hagane::detail
