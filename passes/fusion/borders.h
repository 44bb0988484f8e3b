#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/position.h"

/// Padded images that are never stored: their readers test where they are instead. On a GPU those few instructions
/// cost less than the launches that would write the margins.
namespace hagane::passes {

/// Where the patch starts, if the node overwrites a constant everywhere but in margins along axes of constant size.
std::optional<ir::Position> inside_border(const ir::Graph& graph, const ir::Node& node);

/// Says for each node whether it is such an overwrite, which only windows read.
std::vector<bool> find_borders(const ir::Graph& graph);

}  // namespace hagane::passes
