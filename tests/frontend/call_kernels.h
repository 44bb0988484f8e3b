// A function with each kind of call in it, for the tools that look inside programs.
#pragma once

#include "tests/frontend/checks.h"

/// Calls `seen::root`, an opaque square root of a vector.
inline Tensor opaque_root(const Tensor& x, hg::Location where = hg::Location::current()) {
  static hg::Library library("seen");
  [[maybe_unused]] static const hg::Library& defined =
      library.define("root(Tensor x) -> Tensor")
          .register_fake("root", [](Tensor like) { return hg::empty_like(like); })
          .kernel("root", hg::Device(), [](const hg::KernelBuffer& in, const hg::KernelBuffer& out) {
            for (int64_t i = 0; i < in.numel(); ++i) out.data_ptr<float>()[i] = std::sqrt(in.data_ptr<float>()[i]);
          });
  return hg::call_op("seen::root", {x}, where);
}

/// The logarithm of a vector, as a block kernel.
inline Tensor block_log(const Tensor& x, hg::Location where = hg::Location::current()) {
  Tensor y = hg::empty_like(x);
  const auto body = [&] {
    const Tensor offsets = hg::block::program_id() * 4 + hg::arange(4);
    const Tensor mask = offsets < x.numel();
    hg::block::store(y, offsets, hg::log(hg::block::load(x, offsets, mask, 1)), mask);
  };
  hg::block::launch({hg::block::cdiv(x.numel(), 4)}, body, where);
  return y;
}

/// Halves a positive vector until its sum is below 1, takes a sine or a cosine, and then both calls above.
inline Tensor every_call(const Tensor& x) {
  const Tensor small = hg::while_loop([](Tensor y) { return y.sum() >= 1; }, [](Tensor y) { return y / 2; }, {x})[0];
  const Tensor wave =
      hg::cond(small.sum() > 0.5, [](Tensor y) { return hg::sin(y); }, [](Tensor y) { return hg::cos(y); }, {small});
  return block_log(opaque_root(wave + 1));
}
