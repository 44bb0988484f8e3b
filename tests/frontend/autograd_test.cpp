// `backward`, with and without `compile`. The derivative of each op is held against PyTorch's in test_parity.py.

#include "tests/frontend/checks.h"

namespace {

using Function = std::function<Tensor(Tensor)>;

/// A test that calls this runs twice: with the function as it is, and compiled.
Function both_ways(const Function& function) {
  return GENERATE(false, true) ? Function(hg::compile(function, {.fullgraph = true})) : function;
}

Tensor leaf(std::initializer_list<double> elements) { return hg::tensor(elements).requires_grad_(); }

}  // namespace

TEST_CASE("gradients reach captured leaves, and accumulate") {
  const Tensor w = leaf({1, 2});
  const Tensor x = leaf({3, 4});
  const Function f = both_ways([&](Tensor t) { return (t * t * w).sum(); });
  f(x).backward();
  CHECK(values(x.grad()) == Values{6, 16});
  (f(x + 0) * 2).backward();
  CHECK(values(x.grad()) == Values{18, 48});
  CHECK(values(w.grad()) == Values{27, 48});
}

TEST_CASE("detach and no-grad mode stop gradients") {
  const Function f = both_ways([](Tensor t) {
    Tensor frozen;
    {
      const hg::NoGradGuard no_grad;
      frozen = t + 1;
    }
    return t * t.detach() + frozen;
  });
  const Tensor x = leaf({3, 4});
  f(x).backward(hg::tensor({1.0, 10.0}));
  CHECK(values(x.grad()) == Values{3, 40});
  const hg::NoGradGuard no_grad;
  CHECK_FALSE(f(x).requires_grad());
}

TEST_CASE("gradients follow writes through views, into arguments too") {
  const Function f = both_ways([](Tensor t) {
    t[0].mul_(t[1].clone());
    t.slice(0, 2).zero_();
    return t.slice(0, 0, 2);
  });
  const Tensor x = leaf({2, 3, 4});
  const Tensor y = x * 1;
  const Tensor view = f(y);
  (y.sum() + 10 * view[1]).backward();
  CHECK(values(y) == Values{6, 3, 0});
  CHECK(values(x.grad()) == Values{3, 13, 0});
}

TEST_CASE("backward uses the values that forward saw") {
  const Function f = both_ways([](Tensor t) { return (t * t).sum(); });
  const Tensor x = leaf({1, 2});
  const Tensor loss = f(x);
  hg::synchronize();
  x.detach().fill_(100);
  hg::synchronize();
  loss.backward();
  CHECK(values(x.grad()) == Values{2, 4});
}

TEST_CASE("a second backward needs retain_graph") {
  const Function f = both_ways([](Tensor t) { return (t * t).sum(); });
  const Tensor x = leaf({1, 2});
  const Tensor loss = f(x);
  loss.backward({}, true);
  loss.backward();
  CHECK(values(x.grad()) == Values{4, 8});
  CHECK_THAT(error_of([&] { loss.backward(); }), ContainsSubstring("retain_graph"));
}

TEST_CASE("backward recomputes the same dropout mask") {
  const Function f = both_ways([](Tensor t) { return hg::dropout(t); });
  const Tensor x = hg::ones({100}).requires_grad_();
  const Tensor y = f(x);
  f(x);
  y.sum().backward();
  CHECK(values(x.grad()) == values(y));
}

TEST_CASE("only the results that are used pass gradients") {
  const auto f = hg::compile([](Tensor a, Tensor b) { return std::tuple(a * 2, b * 3, a > 0); });
  const Tensor a = leaf({1});
  const auto [first, second, mask] = f(a, leaf({1}));
  CHECK_FALSE(mask.requires_grad());
  first.backward();
  CHECK(values(a.grad()) == Values{2});
}

TEST_CASE("gradients reach the elements that as_strided finds beside an argument") {
  const Tensor x = leaf({1, 2, 3});
  hg::compile([](Tensor t) { return t.as_strided({2}, {1}).sum(); })(x[1]).backward();
  CHECK(values(x.grad()) == Values{0, 1, 1});
}

TEST_CASE("mistakes with gradients are named") {
  const Tensor x = leaf({1, 2});
  CHECK_ERROR(x.add_(1), "add_: cannot write in place to a leaf that requires grad; use a NoGradGuard");
  CHECK_ERROR((x * 2).backward(), "backward: f32[2] has more than one element, so it needs a gradient");
  CHECK_ERROR(hg::ones({}).backward(), "backward: f32[] does not require grad");
  CHECK_ERROR(hg::arange(2).requires_grad_(),
              "requires_grad_: only floating-point tensors can require grad, not i64[2]");
}
