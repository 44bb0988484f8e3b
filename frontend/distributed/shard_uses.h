// Outside its wrapper's calls a parameter is a shard. A penalty that sums a function of each element has the right
// gradient there too, since each rank needs only its own terms. Anything else has taken the shard for the whole.
#pragma once

#include "frontend/core/tape.h"

namespace hagane::detail {

inline constexpr std::string_view kShardIsNotWhole =
    "outside its wrapper's calls a parameter is only this rank's shard, and a gradient can reach it only from a sum "
    "over its elements that is added to the loss; read it inside call(), or return it from there in a tuple or vector";

/// What an op makes of operands with those edges. Nothing if its gradient would not be that of the whole tensors.
std::optional<Part> part_of_result(const Node& node, std::span<const Edge> operands);

}  // namespace hagane::detail
