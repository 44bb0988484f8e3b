// `autograd::grad`, and derivatives of higher order inside and through compiled functions.

#include "tests/frontend/checks.h"

namespace {

using hg::autograd::grad;

Tensor derivative(const Tensor& y, const Tensor& x) { return grad({y.sum()}, {x}, {.create_graph = true})[0]; }

}  // namespace

TEST_CASE("derivatives of a cube, to the third") {
  const auto cube = [](Tensor x) { return x * x * x; };
  const auto compiled_cube = hg::compile(cube);
  const auto derivatives = [](const Tensor& y, const Tensor& x) {
    const Tensor first = derivative(y, x);
    const Tensor second = derivative(first, x);
    return hg::stack({first, second, derivative(second, x)});
  };
  const auto inside = hg::compile([&](Tensor x) { return derivatives(cube(x), x); }, {.fullgraph = true});
  const Tensor x = hg::tensor(3.0).requires_grad_();
  CHECK(values(derivatives(cube(x), x)) == Values{27, 18, 6});
  CHECK(values(derivatives(compiled_cube(x), x)) == Values{27, 18, 6});
  CHECK(values(inside(x)) == Values{27, 18, 6});
  CHECK_FALSE(x.grad().defined());
  inside(x).sum().backward();
  CHECK(x.grad().item<int>() == 24);
}

TEST_CASE("a gradient penalty reaches the weights through compiled layers") {
  const Tensor w = hg::sin(counting({3, 3})).requires_grad_();
  const auto layer = [&](Tensor x, hg::Scalar scale) {
    return hg::dropout(hg::tanh(hg::matmul(x, w) * scale), 0.2) * x.detach() + hg::tensor({1.0, 2.0, 3.0}) * x * x;
  };
  const auto compiled = hg::compile(layer, {.dynamic = true});
  const auto penalty_gradient = [&](const auto& f, int rows) {
    hg::manual_seed(5);
    const Tensor x = hg::cos(counting({rows + 1, 3})).requires_grad_();
    return grad({derivative(f(f(x.slice(0, 1), 0.5), 0.25), x).square().sum()}, {w})[0];
  };
  for (const int rows : {2, 5}) CHECK(close(penalty_gradient(compiled, rows), penalty_gradient(layer, rows), 1e-4));
  CHECK(compiled.compile_count() == 1);
}

TEST_CASE("grad tells a tensor from its copies, and stops at its inputs") {
  const Tensor x = hg::tensor(2.0).requires_grad_();
  const Tensor a = x * x;
  const Tensor b = a.clone();
  const Tensor c = hg::zeros({}).copy_(a);
  CHECK(values(hg::stack(grad({a + 10 * b + 100 * c}, {a, b, c}))) == Values{111, 10, 100});
  a.backward();
  CHECK(x.grad().item<int>() == 4);
}

TEST_CASE("the inputs of grad may be views") {
  const auto f = [](Tensor points) {
    const Tensor x = points.select(1, 0);
    const Tensor t = points.select(1, 1);
    return hg::stack(grad({(x * x * t).sum() + points.sum()}, {x, t}));
  };
  CHECK(values(f(counting({2, 2}).requires_grad_())) == Values{0, 12, 0, 4});
  CHECK(values(hg::compile(f, {.fullgraph = true})(counting({2, 2}).requires_grad_())) == Values{0, 12, 0, 4});
}

TEST_CASE("grad inside a function reaches a history from outside it by a graph break") {
  const Tensor x = hg::tensor(2.0).requires_grad_();
  const auto f = hg::compile([&](Tensor y) { return grad({y * x}, {x})[0]; });
  CHECK(f(x * x).item<int>() == 12);
  CHECK_THAT(f.explain(), ContainsSubstring("1 graph break"));
}

TEST_CASE("mistakes with grad are named") {
  const Tensor x = counting({2}).requires_grad_();
  const Tensor unused = counting({2}).requires_grad_();
  CHECK_ERROR(grad({x.sum()}, {x.detach()}), "grad: input 0, f32[2], does not require grad");
  CHECK_THAT(error_of([&] { grad({x.sum()}, {x, unused}); }), ContainsSubstring("no gradient reaches input 1"));
  CHECK_FALSE(grad({x.sum()}, {unused}, {.allow_unused = true})[0].defined());
  const Tensor squared = hg::compile([](Tensor t) { return t.square_(); })(x * 1);
  CHECK_THAT(error_of([&] { derivative(squared, x); }), ContainsSubstring("overwrites an input"));
}

TEST_CASE("grad inside a function needs no graph break to stop at an argument that has a history") {
  const Tensor x = hg::tensor(1.5).requires_grad_();
  const auto slope = [](Tensor y) { return derivative(y * y * y, y); };
  const Tensor first = hg::compile(slope, {.fullgraph = true})(x * 2);
  CHECK(first.item<int>() == 27);
  CHECK(grad({first}, {x})[0].item<int>() == 36);
  const auto scaled = [](Tensor t, Tensor p) { return hg::autograd::jacobian([&](Tensor u) { return u * u * p; }, t); };
  CHECK(hg::compile(scaled, {.fullgraph = true})(hg::tensor(2.0), x * 2).item<int>() == 12);

  const auto compiled = hg::compile(slope);
  const Tensor hooked = x * 2;
  hooked.register_hook([](const Tensor& gradient) { return -gradient; });
  CHECK(compiled(x * 2).item<int>() == 27);
  CHECK(compiled(hooked).item<int>() == -27);
}
