#include "tests/frontend/written_kernels.h"

namespace block = hg::block;

TEST_CASE("block kernels give what plain ops do") { written::check_block_kernels("cpu"); }

TEST_CASE("the block size is chosen once, and the choice touches none of the user's memory") {
  std::vector<int64_t> chosen;
  const auto increment = BothWays()([&](Tensor x) {
    const auto grid = [&](int64_t size) { return hg::Sizes{block::cdiv(x.numel(), size)}; };
    chosen.push_back(block::launch({16, 64}, grid, [&](int64_t size) {
      const Tensor offsets = block::program_id() * size + block::arange(size);
      block::store(x, offsets, block::load(x, offsets, offsets < x.numel()) + 1, offsets < x.numel());
    }));
  });
  const Tensor x = counting({100});
  increment(x);
  increment(x);
  CHECK(close(x, counting({100}) + 2));
  CHECK((chosen.front() == chosen.back() && (chosen[0] == 16 || chosen[0] == 64)));
}

TEST_CASE("a block kernel gets its derivative from a Function") {
  using hg::autograd::variable_list;
  struct Softmax : hg::autograd::Function<Softmax> {
    static Tensor forward(hg::autograd::AutogradContext* context, const Tensor& x) {
      context->save_for_backward({written::softmax(x, 4)});
      return context->get_saved_variables()[0];
    }
    static variable_list backward(hg::autograd::AutogradContext* context, const variable_list& gradients) {
      const Tensor y = context->get_saved_variables()[0];
      return {y * (gradients[0] - (gradients[0] * y).sum(1, true))};
    }
  };
  CHECK(
      hg::autograd::gradcheck(BothWays()([](Tensor x) { return Softmax::apply(x); }), {wavy({2, 3}).requires_grad_()}));
}

TEST_CASE("mistakes with block kernels are named") {
  const Tensor x = counting({4});
  const auto error_in = [](const std::function<void()>& body) {
    return error_of([&] { block::launch({1}, body), hg::synchronize(); });
  };
  CHECK_ERROR(block::program_id(), "program_id: can only be called in the body of block::launch");
  CHECK_ERROR(block::launch({1, 1, 1, 1}, [] {}), "launch: a grid has 1 to 3 axes, not 4");
  CHECK_THAT(error_in([] {}), ContainsSubstring("the kernel stores nothing"));
  CHECK_THAT(error_in([&] { block::load(x, hg::zeros({2})); }), ContainsSubstring("have to be integers, not f32[2]"));
  CHECK_THAT(error_in([&] { block::program_id().item<int>(); }), ContainsSubstring("inside a block kernel"));
  CHECK_THAT(error_in([&] { block::store(x, block::arange(4), hg::cumsum(block::load(x, block::arange(4)), 0)); }),
             ContainsSubstring("cumsum: cannot be part of a block kernel"));
  CHECK_THAT(error_in([&] { block::store(x, block::arange(2), block::load(x.slice(0, 1), block::arange(2))); }),
             ContainsSubstring("overlaps another"));
  const Tensor tracked = leaf({1}) * 1;
  CHECK_THAT(error_in([&] { block::store(tracked, block::arange(1), hg::ones({1})); }),
             ContainsSubstring("requires grad"));
  CHECK(values(x) == Values{0, 1, 2, 3});
}

TEST_CASE("a pointwise block kernel suits a transposed tensor, and a block may have a dynamic size") {
  const auto twice = BothWays()(
      [](Tensor x) {
        Tensor y = hg::empty_like(x);
        block::launch({1},
                      [&] { block::store(y, block::arange(x.numel()), block::load(x, block::arange(x.numel())) * 2); });
        return y;
      },
      {.dynamic = true});
  for (const int rows : {2, 50}) CHECK(close(twice(counting({rows, 3}).t()), counting({rows, 3}).t() * 2));
}
