#include "frontend/compile/dynamic_sizes.h"

#include "frontend/dispatch.h"

namespace hagane::detail {

Dynamism DynamicSizes::observe(const CompileOptions& options, int position, int ordinal, const Layout& layout) {
  const int rank = layout.rank();
  const Dynamism fresh = {std::vector<bool>(rank, options.dynamic), std::vector<bool>(rank),
                          std::vector<int64_t>(rank)};
  auto& [first, dynamism] = seen_.try_emplace({position, ordinal, rank}, Seen{layout, fresh}).first->second;
  for (const DynamicDim& declared : options.dynamic_dims) {
    if (declared.argument != position) continue;
    if (declared.dim < -rank || declared.dim >= rank) {
      fail("dimension {} of argument {} is declared dynamic, but its shape is {}", declared.dim, position,
           describe(layout.sizes));
    }
    dynamism.sizes[wrap_dim(declared.dim, rank)] = true;
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (layout.sizes[axis] != first.sizes[axis]) dynamism.sizes[axis] = true;
    if (layout.strides[axis] != first.strides[axis]) dynamism.strides[axis] = true;
    dynamism.largest_sizes[axis] = std::max(dynamism.largest_sizes[axis], layout.sizes[axis].constant());
  }
  return dynamism;
}

}  // namespace hagane::detail
