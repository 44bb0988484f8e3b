#include "passes/fusion/align_axes.h"

#include <algorithm>
#include <utility>

namespace hagane::passes {
namespace {

using ir::Expr;

/// The part of an axis that has not been matched yet: its variable divided by `weight`.
struct Run {
  int axis;
  Expr extent;
  Expr stride;
  Expr weight = 1;
};

/// An axis of the common domain, and how much one step along it adds to the variable of each kernel.
struct Piece {
  Alignment::Axis axis;
  std::array<Expr, 2> weights;
  int64_t age;  // how many were cut before it
};

using Runs = std::array<std::vector<Run>, 2>;

/// Takes runs of equal stride off both sides, cutting the longer, until none is left.
bool match(Runs runs, std::vector<Piece>& pieces) {
  while (!runs[0].empty() || !runs[1].empty()) {
    const auto a = std::ranges::find_first_of(runs[0], runs[1], {}, &Run::stride, &Run::stride);
    if (a == runs[0].end()) return false;
    const auto b = std::ranges::find(runs[1], a->stride, &Run::stride);
    const Expr extent = divide_exactly(a->extent, b->extent) ? b->extent : a->extent;
    pieces.push_back({{extent, {a->axis, b->axis}}, {a->weight, b->weight}, std::ssize(pieces)});
    for (const auto& [side, run] : {std::pair(0, a), {1, b}}) {
      const auto rest = divide_exactly(run->extent, extent);
      if (!rest || !prove_le(0, *rest)) return false;
      *run = {run->axis, *rest, run->stride * extent, run->weight * extent};
      if (*rest == 1) runs[side].erase(run);
    }
  }
  return true;
}

}  // namespace

std::optional<Alignment> align_axes(const std::array<const ir::Kernel*, 2>& kernels,
                                    const std::array<Expr, 2>& indices) {
  Runs mentioned;
  Runs others;
  for (const int side : {0, 1}) {
    Expr row_major = 1;
    for (int axis = static_cast<int>(kernels[side]->axes.size()) - 1; axis >= 0; --axis) {
      const Expr& extent = kernels[side]->axes[axis].extent;
      const auto stride = stride_of(indices[side], axis);
      if (!stride || extent == 0) return std::nullopt;
      if (*stride != 0) {
        mentioned[side].push_back({axis, extent, *stride});
      } else {
        others[side].push_back({axis, extent, std::exchange(row_major, row_major * extent)});
      }
    }
  }

  std::vector<Piece> pieces;
  if (!match(mentioned, pieces)) return std::nullopt;
  if (others[0].empty() || others[1].empty()) {
    for (const Run& run : others[0]) pieces.push_back({{run.extent, {run.axis, -1}}, {1, 0}, std::ssize(pieces)});
    for (const Run& run : others[1]) pieces.push_back({{run.extent, {-1, run.axis}}, {0, 1}, std::ssize(pieces)});
  } else if (!match(others, pieces)) {
    return std::nullopt;
  }
  // Follow the first kernel's axes, with the more significant part of each first.
  std::ranges::sort(pieces, {}, [](const Piece& piece) {
    return std::pair(static_cast<unsigned>(piece.axis.origin[0]), -piece.age);
  });

  Alignment alignment;
  for (const int side : {0, 1}) alignment.variables[side].resize(kernels[side]->axes.size());
  for (const Piece& piece : pieces) {
    const Expr variable = Expr::variable(static_cast<int>(alignment.axes.size()), piece.axis.extent);
    alignment.axes.push_back(piece.axis);
    for (const int side : {0, 1}) {
      if (piece.axis.origin[side] >= 0)
        alignment.variables[side][piece.axis.origin[side]] += variable * piece.weights[side];
    }
  }
  return alignment;
}

}  // namespace hagane::passes
