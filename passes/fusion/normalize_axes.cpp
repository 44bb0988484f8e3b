#include "passes/fusion/normalize_axes.h"

#include <algorithm>
#include <utility>

#include "passes/fusion/kernel_builder.h"

namespace hagane::passes {
namespace {

using ir::Axis;
using ir::Expr;
using ir::Kernel;

constexpr size_t kMostAxesToSplit = 24;

/// The kernel over `axes`. `old_variables` turns their variables into the values of its own.
Kernel recut(const Kernel& kernel, std::vector<Axis> axes,
             const std::function<void(std::vector<Expr>&)>& old_variables) {
  KernelBuilder builder(kernel.kind, std::move(axes));
  std::vector<Expr> variables = builder.kernel().variables();
  old_variables(variables);
  KernelCopier(kernel, std::move(variables), builder).everything();
  return std::move(builder).finish();
}

struct Split {
  int axis;
  Expr high;  // the extents of the two parts
  Expr low;
};

std::optional<Split> find_split(const Kernel& kernel, const Expr& index) {
  for (const ir::Monomial& monomial : index.monomials()) {
    for (const auto& atom : monomial.factors) {
      if (!atom->has_variables || atom->is_leaf()) continue;
      if (auto nested = find_split(kernel, atom->left)) return nested;
      if (atom->kind != ir::Atom::Kind::FloorDiv && atom->kind != ir::Atom::Kind::Mod) continue;
      for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
        const auto stride = stride_of(atom->left, axis);
        const auto low = stride ? divide_exactly(atom->right, *stride) : std::nullopt;
        const auto high = low ? divide_exactly(kernel.axes[axis].extent, *low) : std::nullopt;
        if (high && *low != 1 && *high != 1 && *high != 0 && prove_le(0, *low) && prove_le(0, *high))
          return Split{axis, *high, *low};
      }
    }
  }
  return std::nullopt;
}

bool split_an_axis(Kernel& kernel) {
  for (const Expr& index : all_indices(kernel)) {
    const auto split = find_split(kernel, index);
    if (!split) continue;
    std::vector<Axis> axes = kernel.axes;
    axes.insert(axes.begin() + split->axis, {split->high, axes[split->axis].inner});
    axes[split->axis + 1].extent = split->low;
    kernel = recut(kernel, std::move(axes), [&](std::vector<Expr>& variables) {
      variables[split->axis + 1] += variables[split->axis] * split->low;
      variables.erase(variables.begin() + split->axis);
    });
    return true;
  }
  return false;
}

/// Axes that stay are numbered afresh, and those of extent 1 go.
Kernel without_unit_axes(const Kernel& kernel, const std::vector<Axis>& axes) {
  std::vector<Axis> kept;
  std::ranges::copy_if(axes, std::back_inserter(kept), [](const Axis& axis) { return axis.extent != 1; });
  return recut(kernel, std::move(kept), [&](std::vector<Expr>& variables) {
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (axes[axis].extent == 1) variables.insert(variables.begin() + axis, 0);
    }
  });
}

/// The axes, with each one whose steps continue those of another folded into that one, and left with extent 1.
std::vector<Axis> joined_axes(const Kernel& kernel) {
  const std::vector<Expr> indices = all_indices(kernel);
  std::vector<Axis> axes = kernel.axes;
  std::vector<std::vector<std::optional<Expr>>> strides(axes.size());
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    for (const Expr& index : indices) strides[axis].push_back(stride_of(index, axis));
  }
  const auto continues = [&](size_t high, size_t low) {
    if (high == low || axes[high].inner != axes[low].inner || axes[high].extent == 1 || axes[low].extent == 1)
      return false;
    const bool ordered = kernel.kind == Kernel::Kind::Scatter || kernel.kind == Kernel::Kind::Sort;
    if (axes[low].inner && ordered) return false;
    return std::ranges::equal(strides[high], strides[low], [&](const auto& outer, const auto& inner) {
      return outer && inner && *outer == *inner * axes[low].extent;
    });
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t low = axes.size(); low-- > 0;) {
      for (size_t high = axes.size(); high-- > 0;) {
        if (!continues(high, low)) continue;
        axes[low].extent *= std::exchange(axes[high].extent, 1);
        changed = true;
      }
    }
  }
  return axes;
}

}  // namespace

Kernel normalize_axes(Kernel kernel) {
  while (kernel.axes.size() < kMostAxesToSplit && split_an_axis(kernel)) {
  }
  return without_unit_axes(kernel, joined_axes(kernel));
}

}  // namespace hagane::passes
