// Sizes that change from call to call.

#include "tests/frontend/checks.h"

TEST_CASE("a size that changes costs one more compile, 0 and 1 included") {
  const Tensor w = counting({3, 4}) / 10;
  const auto body = [&](Tensor x) { return hg::softmax(hg::matmul(x, w), -1).view({-1, 2}) * x.size(0); };
  const auto f = hg::compile(body);
  for (const int n : {4, 5, 17, 1, 0, 4}) CHECK(close(f(counting({n, 3})), body(counting({n, 3}))));
  CHECK(f.compile_count() == 2);
  CHECK_THAT(f.explain(), ContainsSubstring("argument 0 changed from f32[4, 3]"));
}

TEST_CASE("declared sizes are dynamic from the first compile, forward and backward") {
  const auto body = [](Tensor x, Tensor y) { return (x * y).mean(1).square().sum(); };
  const hg::CompileOptions options =
      GENERATE(hg::CompileOptions{.dynamic = true}, hg::CompileOptions{.dynamic_dims = {{0, 0}, {1, -2}}});
  const auto f = hg::compile(body, options);
  for (const int n : {1, 3, 8}) {
    const Tensor x = counting({n, 2}).requires_grad_();
    const Tensor loss = f(x, hg::ones({n, 2}));
    loss.backward();
    CHECK(close(loss, body(x, hg::ones({n, 2}))));
    CHECK(close(x.grad(), x.mean(1, true).expand({n, 2})));
  }
  CHECK(f.compile_count() == 1);
}

TEST_CASE("sizes that were equal may part, and a size of 1 may broadcast") {
  const auto f = hg::compile([](Tensor a, Tensor b) { return a + b; }, {.dynamic = true});
  CHECK(values(f(counting({2}), counting({2}))) == Values{0, 2});
  CHECK(values(f(counting({3}), hg::ones({1}))) == Values{1, 2, 3});
  CHECK_THAT(error_of([&] { f(counting({2}), counting({3})); }), ContainsSubstring("shapes [2] and [3]"));
  CHECK(f.compile_count() == 2);
}

TEST_CASE("a branch on a size is guarded") {
  const auto f = hg::compile([](Tensor x) { return x.size(0) > 3 ? x.sum() : -x.sum(); }, {.dynamic = true});
  for (const int n : {2, 3, 4, 9}) CHECK(f(hg::ones({n})).item<int>() == (n > 3 ? n : -n));
  CHECK(f.compile_count() == 2);
  CHECK_THAT(f.explain(), ContainsSubstring("it no longer holds that s0 <= 3"));
}

TEST_CASE("of the bounds that a loop puts on a size, the tightest is guarded") {
  const auto sum_of_rows = [](const Tensor& x) {
    Tensor total = x[5];
    for (int row = 0; row < 40; ++row) total = total + x[row];
    return total + x[7];
  };
  const auto f = hg::compile(sum_of_rows, {.dynamic = true});
  for (const int n : {50, 40, 41}) CHECK(f(counting({n})).item<int>() == 5 + 39 * 40 / 2 + 7);
  CHECK(f.compile_count() == 1);
  CHECK_THAT(error_of([&] { f(counting({39})); }), ContainsSubstring("39"));
}

TEST_CASE("a key-value cache is written in place at a position that changes") {
  const Tensor cache = hg::zeros({2, 16, 4});
  const auto attend = [](const Tensor& memory, const Tensor& x, Size position) {
    const Size length = x.size(1);
    memory.narrow(1, position, length).copy_(x);
    const Tensor keys = memory.narrow(1, 0, position + length);
    const Tensor visible = hg::arange(position + length) <= hg::arange(position, position + length).unsqueeze(1);
    return hg::scaled_dot_product_attention(x, keys, keys, visible).select(1, -1);
  };
  const auto f = hg::compile([&](Tensor x, Size position) { return attend(cache, x, position); },
                             {.fullgraph = true, .dynamic_dims = {{0, 1}}});
  const Tensor tokens = hg::sin(counting({2, 16, 4}));
  const Tensor expected = hg::scaled_dot_product_attention(tokens, tokens, tokens, {}, 0, true);
  int position = 0;
  for (const int length : {5, 1, 1, 3, 1, 5}) {
    const Tensor result = f(tokens.narrow(1, position, length).clone(), position);
    position += length;
    CHECK(close(result, expected.select(1, position - 1)));
  }
  CHECK(values(cache) == values(tokens));
  CHECK(f.compile_count() == 1);
  CHECK_THAT(error_of([&] { f(hg::ones({2, 1, 4}), 16); }),
             ContainsSubstring("narrow: 1 elements from 16 on are out of range for dimension 1 of f32[2, 16, 4]"));
}

TEST_CASE("writing a slice of a captured tensor needs no copy of the rest") {
  const Tensor cache = hg::zeros({2, 4096, 64});
  const auto f = hg::compile([&](Tensor x, Size position) {
    cache[1].narrow(0, position, 1).copy_(x);
    return cache[1].narrow(0, 0, position + 1).sum();
  });
  for (int position = 0; position < 3; ++position)
    CHECK(f(hg::ones({1, 64}), position).item<int>() == 64 * position + 64);
  CHECK_THAT(f.explain(), !ContainsSubstring("MiB"));
}

TEST_CASE("arguments with gaps may change their sizes and strides") {
  const auto f = hg::compile([](Tensor x) { return x.mul_(2).sum(0); });
  for (const int n : {3, 4, 6}) {
    const Tensor whole = counting({n, n});
    const Tensor expected = whole.slice(1, 1).sum(0) * 2;
    CHECK(close(f(whole.slice(1, 1)), expected));
    CHECK(close(whole.select(1, 0), counting({n}) * n));
  }
  CHECK(f.compile_count() == 2);
}

TEST_CASE("sizes that an op cannot take are refused at a later call too, in numbers") {
  using Function = Tensor (*)(Tensor);
  const Function function = GENERATE(
      as<Function>(), [](Tensor x) { return hg::conv1d(x, hg::ones({1, 1, 3}), {}, 2); },
      [](Tensor x) { return hg::max_pool1d(x, 3, 2, 0, 1, true); }, [](Tensor x) { return hg::avg_pool1d(x, 3); },
      [](Tensor x) { return hg::conv_transpose1d(x, hg::ones({1, 1, 1}), {}, 1, 1); },
      [](Tensor x) { return hg::adaptive_avg_pool1d(x.slice(2, 1), 2); },
      [](Tensor x) { return hg::interpolate(x.slice(2, 1), {2}); },
      [](Tensor x) { return hg::interpolate(x, {x.size(2) / 2}); }, [](Tensor x) { return x.slice(2, 1).amax(2); },
      [](Tensor x) { return hg::pad(x, {1, 1}, "reflect"); }, [](Tensor x) { return std::get<0>(x.topk(2)); },
      [](Tensor x) { return x.view({-1, 2}); }, [](Tensor x) { return hg::batch_norm(x, {}, {}, {}, {}, true); });
  const auto f = hg::compile(function, {.dynamic_dims = {{0, 2}}});
  f(counting({1, 1, 6}));
  const std::string expected = error_of([&] { function(counting({1, 1, 1})); });
  CHECK_THAT(expected, ContainsSubstring("dynamic_sizes_test.cpp:"));
  CHECK(error_of([&] { f(counting({1, 1, 1})); }) == expected);
}

TEST_CASE("a graph break makes dynamic sizes plain numbers") {
  const auto f = hg::compile(
      [](Tensor x) {
        const Size n = x.size(0);
        const Tensor doubled = hg::cat({x, x}).view({2, n});
        return doubled.narrow(1, 0, n - 1) + doubled.sum().item<float>();
      },
      {.dynamic = true});
  CHECK(values(f(counting({2}))) == Values{2, 2});
  CHECK(values(f(counting({3}))) == Values{6, 7, 6, 7});
}
