// Block kernels, calls and sparse products, which the tests of the CPU and of GPUs hold against plain ops on the CPU.
#pragma once

#include "tests/frontend/both_ways.h"

namespace written {

namespace block = hg::block;

inline Tensor softmax(const Tensor& x, int64_t block_size) {
  Tensor y = hg::empty_like(x);
  block::launch({x.size(0)}, [&] {
    const Tensor columns = block::arange(block_size);
    const Tensor offsets = block::program_id() * x.size(1) + columns;
    const Tensor row = block::load(x, offsets, columns < x.size(1), -HUGE_VAL);
    const Tensor weights = hg::exp(row - row.max());
    block::store(y, offsets, weights / weights.sum(), columns < x.size(1));
  });
  return y;
}

/// Of `a` and `b` with any strides, in tiles of 8 by 16.
inline Tensor matmul(const Tensor& a, const Tensor& b) {
  Tensor c = hg::empty({a.size(0), b.size(1)}, a.options());
  block::launch({block::cdiv(a.size(0), 8), block::cdiv(b.size(1), 16)}, [&] {
    const Tensor rows = (block::program_id(0) * 8 + block::arange(8)).unsqueeze(1);
    const Tensor columns = block::program_id(1) * 16 + block::arange(16);
    Tensor sums = hg::zeros({8, 16}, a.dtype());
    for (int64_t start = 0; start < a.size(1); start += 4) {
      const Tensor across = start + block::arange(4);
      const Tensor down = across.unsqueeze(1);
      sums += block::dot(
          block::load(a, rows * a.stride(0) + across * a.stride(1), (rows < a.size(0)) & (across < a.size(1))),
          block::load(b, down * b.stride(0) + columns * b.stride(1), (down < b.size(0)) & (columns < b.size(1))));
    }
    block::store(c, rows * c.size(1) + columns, sums, (rows < c.size(0)) & (columns < c.size(1)));
  });
  return c;
}

inline void check_block_kernels(hg::Device device) {
  const BothWays both_ways;
  const auto rows = both_ways([](Tensor x) { return written::softmax(x * 2, 128) + 1; }, {.dynamic = true});
  for (const hg::Sizes& sizes : {hg::Sizes{3, 5}, hg::Sizes{40, 128}, hg::Sizes{0, 7}}) {
    const Tensor x = wavy(sizes).to(DType::Float32);
    CHECK(close(rows(x.to(device)), hg::softmax(x * 2, 1) + 1));
  }

  const Tensor a = wavy({19, 10});
  const Tensor b = wavy({21, 10}, 1).t();
  CHECK(close(both_ways(written::matmul)(a.to(device), b.to(device)), hg::matmul(a, b)));

  // Each program reverses every other element of its own eight, in place.
  const auto reverse = both_ways([](Tensor x, Tensor added) {
    block::launch({2}, [&] {
      const Tensor offsets = block::program_id() * 8 + block::arange(4) * 2;
      block::store(x, offsets, block::load(x, hg::flip(offsets, {0})) + block::load(added, block::program_id()));
    });
  });
  const Tensor x = counting({18}).to(device, DType::Int32);
  reverse(x.slice(0, 1, 17), hg::tensor({100, 200}).to(device));
  CHECK(values(x) == Values{0, 107, 2, 105, 4, 103, 6, 101, 8, 215, 10, 213, 12, 211, 14, 209, 16, 17});

  const auto overrun = both_ways([](Tensor t) {
    block::launch({1}, [&] { block::store(t, block::arange(4), block::load(t, block::arange(4) + 15)); });
  });
  CHECK_THAT(error_of([&] { overrun(x), values(x); }), ContainsSubstring("load: ") && ContainsSubstring("18"));
}

inline void check_sparse_products(hg::Device device) {
  const Tensor dense = wavy({5, 4}) * (wavy({5, 4}, 1) > 0.3) * (counting({5, 1}) != 2);
  const hg::SparseTensor pattern = GENERATE(false, true) ? hg::to_sparse_csr(dense) : hg::to_sparse(dense);
  const auto product = BothWays()([](const hg::SparseTensor& a, Tensor b) { return hg::matmul(a, b); });
  const Tensor b = wavy({4, 3}, 2).to(device).requires_grad_();
  const hg::SparseTensor a = pattern.to(device);
  a.values().requires_grad_();
  const Tensor c = product(a, b);
  CHECK(close(c, hg::matmul(dense, b.cpu())));
  const Tensor seed = wavy({5, 3}, 3);
  c.backward(seed.to(device));
  CHECK(close(b.grad(), hg::matmul(dense.t(), seed)));
  CHECK(close(a.values().grad(), hg::matmul(seed, b.cpu().t()).index({dense != 0})));
}

}  // namespace written
