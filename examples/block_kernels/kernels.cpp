#include "examples/block_kernels/kernels.h"

namespace block_kernels {

namespace hg = hagane;
namespace block = hagane::block;
using hg::Tensor;

Tensor relu_squared(const Tensor& input) {
  const Tensor x = input.contiguous();
  Tensor y = empty_like(x);
  const auto grid = [&](int64_t size) { return hg::Sizes{block::cdiv(x.numel(), size)}; };
  block::launch({256, 1024, 4096}, grid, [&](int64_t size) {
    const Tensor offsets = block::program_id() * size + block::arange(size);
    const Tensor mask = offsets < x.numel();
    const Tensor values = block::load(x, offsets, mask);
    block::store(y, offsets, block::where(values > 0, values * values, 0), mask);
  });
  return y;
}

Tensor row_softmax(const Tensor& input) {
  const Tensor x = input.contiguous();
  Tensor y = empty_like(x);
  const int64_t width = x.size(1);
  block::launch({x.size(0)}, [&] {
    const Tensor offsets = block::program_id() * width + block::arange(width);
    const Tensor row = block::load(x, offsets);
    const Tensor weights = exp(row - row.max());
    block::store(y, offsets, weights * weights.sum().reciprocal());
  });
  return y;
}

}  // namespace block_kernels
