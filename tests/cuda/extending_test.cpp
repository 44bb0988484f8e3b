// Control flow, opaque ops, block kernels and sparse tensors on a GPU.

#include "runtime/cuda/driver.h"
#include "tests/cuda/checks.h"
#include "tests/frontend/written_kernels.h"
#include "tests/support/block_graph.h"

TEST_CASE("block kernels on a GPU give what plain ops do") { written::check_block_kernels("cuda"); }

TEST_CASE("a random graph gives the same as a block kernel on a GPU, if it can be one", "[fuzz]") {
  for (const uint64_t seed : hg::testing::gpu_fuzz_seeds(40)) {
    if (const auto sample = hg::testing::as_block_kernel(hg::testing::random_graph(seed, false)))
      hg::testing::check_exactly(*sample, seed);
  }
}

TEST_CASE("a sparse matmul on a GPU is the dense one") { written::check_sparse_products("cuda"); }

TEST_CASE("branches and loops on a GPU go as they do on the CPU") {
  const auto halve = [](Tensor x) {
    const auto either = [](Tensor t) {
      return hg::cond(t.sum() > 0, [&] { return t.flip({0}) / 2; }, [&] { return -t; });
    };
    const Tensor small = hg::while_loop([](Tensor t) { return t.abs().max() > 1; }, either, {x.detach()})[0];
    return small + hg::autograd::grad({either(x).square().sum()}, {x})[0];
  };
  const auto compiled =
      hg::compile(halve, {.mode = GENERATE(hg::Mode::Default, hg::Mode::ReduceOverhead), .fullgraph = true});
  for (const double scale : {0.1, -7.0, 30.0, 30.0}) {
    const Tensor x = counting({5}) * scale;
    CHECK(close(compiled(x.cuda().requires_grad_()), halve(x.clone().requires_grad_())));
  }
}

TEST_CASE("an op has an implementation for each device") {
  hg::Library library("test");
  library.define("either(Tensor x) -> Tensor")
      .impl("either", [](const Tensor& x) { return -x; })
      .register_fake("either", [](const Tensor& x) { return hg::empty_like(x); })
      .kernel("either", "cuda", [](const hg::KernelBuffer& x, const hg::KernelBuffer& y) {
        hg::runtime::cuda::driver().copy_on_device(y.data_ptr(), x.data_ptr(), x.numel() * sizeof(float),
                                                   static_cast<hg::runtime::cuda::StreamHandle>(y.stream()));
      });
  const auto f = BothWays()([](Tensor x) { return hg::call_op("test::either", {x + 1}) * 2; });
  CHECK(values(f(counting({2}))) == Values{-2, -4});
  CHECK(values(f(counting({2}).cuda())) == Values{2, 4});
}
