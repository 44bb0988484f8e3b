// `backward`, with and without `compile`. The derivative of each op is held against PyTorch's in test_parity.py.

#include "tests/frontend/both_ways.h"

namespace {

using Function = std::function<Tensor(Tensor)>;

Function both_ways(const Function& function) { return BothWays()(function); }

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

TEST_CASE("writing to a saved tensor is an error, and to any other is none") {
  const Function f = both_ways([](Tensor t) { return (t * t).sum(); });
  const Function g = both_ways([](Tensor t) { return (t + 1).sum(); });
  const Tensor x = leaf({1, 2});
  const Tensor needs_it = f(x);
  const Tensor does_not = g(x);
  const std::string write = (x.detach()[0].fill_(100), this_line());
  does_not.backward();
  CHECK(values(x.grad()) == Values{1, 1});
  CHECK_THAT(error_of([&] { needs_it.backward(); }),
             ContainsSubstring("modified in place, by fill_ at " + write.substr(1, write.size() - 2)));
  CHECK(values(x.grad()) == Values{1, 1});

  const Function spoils = both_ways([](Tensor t) { return hg::exp(t).add_(1).sum(); });
  CHECK_THAT(error_of([&] { spoils(x).backward(); }), ContainsSubstring("exp: a tensor that its derivative needs"));
}

TEST_CASE("retain_grad keeps the gradient of a tensor that is no leaf") {
  const Tensor x = leaf({1, 2});
  const Tensor outside = x * 3;
  outside.retain_grad();
  CHECK((outside.retains_grad() && !outside.is_leaf()));
  const Function f = both_ways([](Tensor t) { return (t * t).sum(); });
  f(outside).backward({}, true);
  f(outside).backward();
  CHECK(values(outside.grad()) == Values{12, 24});
  CHECK(values(x.grad()) == Values{36, 72});

  const Function inside = both_ways([](Tensor t) {
    const Tensor middle = t * 2;
    const Tensor part = middle[1];
    middle.retain_grad();
    part.retain_grad();
    (middle.sum() + part * part).backward();
    return hg::cat({middle.grad(), part.grad().view({1})});
  });
  for (int call = 0; call < 2; ++call) CHECK(values(inside(leaf({1, 2}))) == Values{1, 9, 8});
}

TEST_CASE("hooks see and replace gradients, in the order of their registration") {
  const Tensor x = leaf({1, 2});
  Values seen;
  const uint64_t doubling = x.register_hook([](const Tensor& gradient) { return gradient * 2; });
  x.register_hook([&](const Tensor& gradient) { seen = values(gradient); });
  const Function f = both_ways([](Tensor t) {
    const Tensor middle = t * t;
    middle.register_hook([](const Tensor& gradient) { return gradient + 1; });
    return middle.sum();
  });
  f(x).backward();
  CHECK(seen == Values{8, 16});
  x.remove_hook(doubling);
  f(x).backward();
  CHECK(seen == Values{4, 8});
  CHECK(values(x.grad()) == Values{12, 24});
  CHECK_ERROR(hg::ones({1}).register_hook([](const Tensor&) {}), "register_hook: f32[1] does not require grad");
}

TEST_CASE("a leaf keeps its hooks while it does not require grad") {
  const Tensor x = leaf({1, 2});
  x.register_hook([](const Tensor& gradient) { return gradient * 2; });
  const uint64_t tenfold = x.register_hook([](const Tensor& gradient) { return gradient * 10; });
  x.requires_grad_(false).remove_hook(tenfold);
  x.requires_grad_().sum().backward();
  CHECK(values(x.grad()) == Values{2, 2});
}

TEST_CASE("a compiled step notices a new hook on a captured leaf") {
  const Tensor w = leaf({1, 2});
  const Function step = both_ways([&](Tensor x) {
    w.set_grad({});
    (w * x).sum().backward();
    return w.grad();
  });
  CHECK(values(step(counting({2}))) == Values{0, 1});
  w.register_hook([](const Tensor& gradient) { return gradient - 5; });
  CHECK(values(step(counting({2}))) == Values{-5, -4});
}

TEST_CASE("a hook that reads its gradient still runs at every call of a compiled function") {
  int calls = 0;
  const auto f = hg::compile([&](Tensor t) {
    const Tensor middle = t * 2;
    middle.register_hook([&](const Tensor& gradient) { calls += gradient.sum().item<int>(); });
    return middle.sum();
  });
  for (int call = 0; call < 3; ++call) f(leaf({1})).backward();
  CHECK(calls == 3);
}

TEST_CASE("grad_fn leads back to the leaves") {
  const Tensor x = leaf({1, 2});
  CHECK_FALSE(x.grad_fn());
  std::vector<std::string> names;
  both_ways([&](Tensor t) {
    Tensor y = hg::log_softmax(t * t.detach(), 0);
    hg::autograd::Node node = y.grad_fn();
    for (; node->name() != "AccumulateGrad"; node = node->next_functions().at(0).first) names.push_back(node->name());
    CHECK(node->next_functions().empty());
    return y;
  })(x);
  CHECK(names == std::vector<std::string>{"LogSoftmaxBackward0", "MulBackward0"});
  const auto next = (x.detach() * x).grad_fn().next_functions();
  CHECK((next.size() == 2 && !next[0].first && next[1].first.name() == "AccumulateGrad"));
  CHECK(hg::compile([](Tensor t) { return t * 2; })(x).grad_fn().name() == "CompiledFunctionBackward");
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

TEST_CASE("a result that gets no gradient gives none, even where its derivative is infinite") {
  const auto f = BothWays()([](Tensor t, Tensor w) { return std::vector{t * 2, hg::sqrt(t) * w}; });
  const Tensor x = leaf({0, 4});
  const Tensor w = leaf({1, 1});
  f(x, w)[0].sum().backward();
  CHECK(values(x.grad()) == Values{2, 2});
  CHECK_FALSE(w.grad().defined());
  hg::cat(f(x, w)).sum().backward();
  CHECK(values(x.grad()) == Values{HUGE_VAL, 4.25});
  CHECK(values(w.grad()) == Values{0, 2});
}

TEST_CASE("hooks keep working on a returned view, after a write, and with what they capture") {
  const Tensor x = leaf({1});
  const Tensor scale = hg::ones({1});
  const auto hooked = [&](Tensor t) {
    const Tensor h = t * 2;
    h.register_hook([&](const Tensor& gradient) { return gradient * scale; });
    return h;
  };
  const auto view = hg::compile([](Tensor t) {
    Tensor h = (t * 2).view({1, 1});
    h.register_hook([](const Tensor& gradient) { return gradient * 5; });
    return h;
  });
  view(x).backward();
  CHECK(values(x.grad()) == Values{10});

  const Tensor h = x * 1;
  const uint64_t hook = h.register_hook([](const Tensor& gradient) { return gradient * 100; });
  h.add_(1).remove_hook(hook);
  h.backward();
  CHECK(values(x.grad()) == Values{11});

  const Tensor y = hg::compile(hooked)(x);
  scale.add_(1);
  CHECK_THAT(error_of([&] { y.backward(); }), ContainsSubstring("modified in place"));
}
