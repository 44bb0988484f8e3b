#include "codegen/lower/gpu/contraction.h"

#include <algorithm>

#include "codegen/lower/gpu/library_matmul.h"
#include "codegen/lower/gpu/sweep.h"
#include "codegen/lower/gpu/tiles.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;

constexpr int64_t kSmallestTiledResult = 32;
/// Beyond the depth of a grid, cuBLASLt may have no algorithm.
constexpr int64_t kMostLibraryBatches = 65535;

/// 1 at the sizes at which each element of a factor is used more than once, and 0 at the others.
Expr wants_tiles(const ir::Kernel& kernel, const Product& product) {
  const Expr m = count(kernel, product.rows.axes);
  const Expr n = count(kernel, product.columns.axes);
  if (prove_lt(m * n, kSmallestTiledResult)) return 0;
  return is_less(1, min(min(m, n), count(kernel, product.depth)));
}

/// The library's inner loops are faster, and ours save a launch and a trip through memory for each temporary.
bool prefers_library(const runtime::cuda::Matmul& call, std::span<const int64_t> hints) {
  const auto size = [&](const Expr& extent) { return static_cast<double>(evaluate(extent, hints)); };
  if (std::max({size(call.rows), size(call.columns), size(call.depth)}) > INT32_MAX) return false;  // it takes no more
  const double products = size(call.batches) * size(call.rows) * size(call.columns) * size(call.depth);
  double copied = 0;
  for (const auto* matrix : {&call.a, &call.b, &call.result})
    copied += matrix->buffer < 0 ? size(call.batches * matrix->batch_stride) + (1 << 21) : 0;
  return products >= (1 << 28) + 512 * copied;
}

}  // namespace

void lower_contraction(const ir::Kernel& kernel, Lowering& lowering) {
  const std::optional<Product> product = as_product(kernel, lowering.hints());
  const Expr tiled = product ? wants_tiles(kernel, *product) : 0;
  lowering.for_sizes(tiled, [&] {
    const auto matmul = as_library_matmul(kernel, *product, lowering.target());
    const Expr allowed = matmul ? is_less(matmul->call.batches, kMostLibraryBatches + 1) : 0;
    const bool calls =
        allowed != 0 &&
        lowering.decider().decide("library", prefers_library(matmul->call, lowering.hints()) ? 1 : 0, {0, 1}) != 0;
    const Expr by_library = calls ? allowed : 0;
    lowering.for_sizes(by_library, [&] { lower_library_matmul(kernel, *product, *matmul, lowering); });
    lowering.for_sizes(1 - by_library, [&] {
      const ir::Kernel cut = interleave_depth(kernel, *product, lowering.hints());
      const Product sides = as_product(cut, lowering.hints()).value();
      lower_tiles(cut, sides, choose_tiling(cut, sides, lowering), lowering);
    });
  });
  lowering.for_sizes(1 - tiled, [&] { lower_sweep(kernel, lowering); });
}

}  // namespace hagane::codegen::gpu
