// Tensors outside `compile`: views, writes, and laziness that nobody can see.

#include <sstream>
#include <thread>

#include "tests/frontend/checks.h"

TEST_CASE("values come back as they were computed, in any C++ type") {
  const Tensor x = hg::tensor(std::vector<float>{1, 2, 3, 4}, {2, 2});
  CHECK(values(hg::matmul(x, x) + 0.5) == Values{7.5, 10.5, 15.5, 22.5});
  CHECK(x.t().to_vector<int64_t>() == std::vector<int64_t>{1, 3, 2, 4});
  CHECK((x > 2).to_vector<bool>() == std::vector<bool>{false, false, true, true});
  CHECK(x.sum().item<float>() == 10);
  CHECK(x[1][0].item<int>() == 3);
  CHECK(hg::equal(x, x.t().t()));
  CHECK_FALSE(hg::equal(x, x[0]));
  CHECK(hg::allclose(x, x + 1e-6));
  CHECK_FALSE(hg::allclose(x, x + 1e-3));
  CHECK(values(hg::zeros({0, 3}) + 1).empty());
  CHECK(hg::to_string(x * 10) == "[[10, 20],\n [30, 40]] f32[2, 2]");
}

TEST_CASE("views have PyTorch's sizes, strides and offsets") {
  const Tensor x = counting({2, 3, 4});
  const Tensor view = x.permute({2, 0, 1}).slice(0, 1, 4, 2)[1];
  CHECK(view.sizes() == hg::Sizes{2, 3});
  CHECK(view.strides() == hg::Sizes{12, 4});
  CHECK(view.storage_offset() == 3);
  CHECK(view.is_alias_of(x));
  CHECK_FALSE(view.is_contiguous());
  CHECK(x.reshape({6, -1}).is_alias_of(x));
  CHECK_FALSE(x.mT().reshape({-1}).is_alias_of(x));
  CHECK(x.contiguous().is_same(x));
  CHECK((x.mT() + 1).strides() == x.mT().strides());
}

TEST_CASE("a write through one view shows in all the others") {
  const auto write = [](Tensor x) {
    const Tensor column = x.select(1, 1);
    const Tensor flat = x.view({-1});
    x[0] = 10;
    column.add_(1);
    x.diagonal().mul_(2);
    x.t()[2] = flat.slice(0, 0, 3).clone();
    flat.as_strided({2}, {3}, 3).neg_();
    return column;
  };
  const Tensor x = counting({3, 3});
  const Tensor column = GENERATE(false, true) ? hg::compile(write, {.fullgraph = true})(x) : write(x);
  CHECK(values(x) == Values{20, 11, 20, -3, 10, 11, -6, 8, 10});
  column.zero_();
  CHECK(values(x) == Values{20, 0, 20, -3, 0, 11, -6, 0, 10});
}

TEST_CASE("a view as another dtype shares the bits") {
  const Tensor x = hg::tensor({1.0, -2.0});
  CHECK(values(x.view(DType::UInt8)) == Values{0, 0, 128, 63, 0, 0, 0, 192});
  x.view(DType::Int32).bitwise_and_(0x7fffffff);
  x.view(DType::UInt8)[3].fill_(64);
  CHECK(values(x) == Values{4, 2});
}

TEST_CASE("a pending result does not see later writes") {
  const Tensor x = counting({4});
  const Tensor before = x * 2;
  const Tensor copy = x.clone();
  x.add_(100);
  x.slice(0, 1).copy_(x.slice(0, 0, 3));
  CHECK(values(x) == Values{100, 100, 101, 102});
  CHECK(values(before) == Values{0, 2, 4, 6});
  CHECK(values(copy) == Values{0, 1, 2, 3});

  const Tensor pending = x + 1;
  hg::compile([](Tensor t) { t.zero_(); })(x);
  CHECK(values(pending) == Values{101, 101, 102, 103});
}

TEST_CASE("equal results have storages of their own") {
  const Tensor x = counting({2}) + 1;
  const Tensor a = x.clone();
  const Tensor b = x.clone();
  hg::synchronize();
  a.data_ptr<float>()[0] = 7;
  b.mul_(3);
  CHECK(values(x) == Values{1, 2});
  CHECK(values(a) == Values{7, 2});
  CHECK(values(b) == Values{3, 6});
}

TEST_CASE("memory that the caller can reach is read and written at once") {
  std::vector<float> memory = {1, 2, 3};
  const Tensor x = hg::from_blob(memory.data(), {3});
  const Tensor doubled = x * 2;
  memory[0] = 50;
  x.add_(1);
  CHECK(memory == std::vector<float>{51, 3, 4});
  CHECK(values(doubled) == Values{2, 4, 6});

  const Tensor tripled = doubled * 3;
  float* data = doubled.data_ptr<float>();
  data[1] = -1;
  doubled[2] = 9;
  CHECK(data[2] == 9);
  CHECK(values(tripled) == Values{6, 12, 18});
  CHECK(values(doubled + 0) == Values{2, -1, 9});
}

TEST_CASE("wrapped memory is released with its last view") {
  float memory[2] = {};
  bool released = false;
  Tensor view = hg::from_blob(memory, {2}, {1}, DType::Float32, [&] { released = true; })[0];
  const Tensor result = view + 1;
  CHECK_FALSE(released);
  view = Tensor();
  CHECK(released);
}

TEST_CASE("uncompiled code stops compiling although its sizes and numbers change") {
  int64_t compiles = 0;
  for (int n = 2; n < 12; ++n) {
    if (n == 5) compiles = hg::compile_count();
    CHECK((counting({n, 3}) * n).view({-1}).sum().item<double>() == n * (3 * n - 1) * 3 * n / 2.0);
  }
  CHECK(hg::compile_count() == compiles);
}

TEST_CASE("a long chain of ops runs in bounded pieces") {
  Tensor x = counting({2});
  for (int i = 0; i < 5000; ++i) x = x.flip(0);
  CHECK(values(x) == Values{0, 1});
}

TEST_CASE("a seed gives the same numbers with and without compile") {
  const auto draw = [] { return hg::cat({hg::rand({3}), hg::randn({3}), hg::dropout(hg::ones({8}))}); };
  const auto compiled = hg::compile(draw, {.fullgraph = true});
  hg::manual_seed(7);
  const Values first = values(draw());
  const Values second = values(draw());
  CHECK(first != second);
  hg::manual_seed(7);
  CHECK(values(compiled()) == first);
  CHECK(values(compiled()) == second);
  hg::manual_seed(8);
  CHECK(values(compiled()) != first);
}

TEST_CASE("random numbers have their distributions") {
  hg::manual_seed(1);
  const hg::Sizes sizes = {20000};
  const auto has = [](const Tensor& sample, double mean, double deviation) {
    const Tensor x = sample.to(DType::Float64);
    return close(hg::stack({x.mean(), x.std()}), hg::tensor({mean, deviation}), 0.03);
  };
  CHECK(has(hg::randn(sizes), 0, 1));
  CHECK(has(hg::empty(sizes).uniform_(2, 4), 3, std::sqrt(1 / 3.0)));
  CHECK(has(hg::empty(sizes).normal_(5, 2), 5, 2));
  CHECK(has(hg::randint(-1, 3, sizes), 0.5, std::sqrt(1.25)));
  CHECK(has(hg::bernoulli(hg::full(sizes, 0.2)), 0.2, 0.4));
  CHECK(has(hg::dropout(hg::ones(sizes), 0.2), 1, 0.5));
  CHECK(has(hg::multinomial(hg::tensor({1.0, 0.0, 3.0}), 20000, true), 1.5, std::sqrt(0.75)));
  const Tensor pairs = hg::multinomial(hg::tensor({1.0, 0.0, 3.0}).expand({20000, 3}), 2);
  CHECK(has(pairs.select(1, 0), 1.5, std::sqrt(0.75)));
  CHECK(has(pairs.sum(1), 2, 0));
}

TEST_CASE("threads record, compile and call at the same time") {
  const Tensor shared = counting({4}) + 1;
  const auto compiled = hg::compile([&](Tensor x) { return (x * shared).sum(); });
  std::vector<double> totals(4);
  {
    std::vector<std::jthread> threads;
    for (int id = 0; id < 4; ++id) {
      threads.emplace_back([&, id] {
        for (int i = 0; i < 50; ++i) {
          const Tensor x = hg::full({4}, id + 1.0).requires_grad_();
          compiled(x * 2).backward();
          totals[id] += (x.grad() * x).sum().item<double>();
        }
      });
    }
  }
  CHECK(totals == Values{1000, 2000, 3000, 4000});
  CHECK(compiled.compile_count() == 1);
}
