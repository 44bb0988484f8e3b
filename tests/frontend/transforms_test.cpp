// Control flow, `vmap` and derivatives as values, held against plain loops, closed forms and finite differences.

#include "tests/frontend/both_ways.h"

namespace {

namespace autograd = hg::autograd;
using Tensors = std::vector<Tensor>;

Tensor cube_or_sine(const Tensor& x, const Tensor& w) {
  return hg::cond(x.sum() > 0, [&](Tensor t) { return t * t * t * w; }, [](Tensor t) { return hg::sin(t); }, {x});
}

/// The steps of Collatz's sequence from n down to 1.
Tensor collatz_steps(const Tensor& n) {
  const auto next = [](Tensor value, Tensor steps) {
    return Tensors{
        hg::cond(value % 2 == 0, [&] { return hg::floor_divide(value, 2); }, [&] { return value * 3 + 1; }), steps + 1};
  };
  return hg::while_loop([](Tensor value, Tensor /*steps*/) { return value != 1; }, next, {n, hg::zeros_like(n)})[1];
}

Tensor one_by_one(const std::function<Tensor(Tensor)>& function, const Tensor& batch) {
  Tensors results;
  for (const Tensor& example : batch.unbind()) results.push_back(function(example));
  return hg::stack(results);
}

}  // namespace

TEST_CASE("cond takes either branch in one program, at any size") {
  const Tensor w = leaf({2});
  const auto f = hg::compile([&](Tensor x) { return cube_or_sine(x, w); }, {.fullgraph = true, .dynamic = true});
  for (const int size : {2, 3, 40}) {
    CHECK(close(f(counting({size})), hg::pow(counting({size}), 3) * 2));
    CHECK(close(f(-counting({size})), hg::sin(-counting({size}))));
  }
  CHECK(f.compile_count() == 1);
}

TEST_CASE("cond has derivatives of any order, also at what its branches capture") {
  const auto f = BothWays()(cube_or_sine);
  for (const double shift : {1, -1}) {
    const Tensors inputs = {(wavy({3}) + shift).requires_grad_(), wavy({3}, 1).requires_grad_()};
    const auto slope = [&](Tensor x, Tensor w) {
      return autograd::grad({f(x, w).sum()}, {x}, {.create_graph = true})[0];
    };
    CHECK(autograd::gradcheck(f, inputs));
    CHECK(autograd::gradcheck(slope, inputs));
    CHECK(close(hg::compile(slope, {.fullgraph = true})(inputs[0], inputs[1]), slope(inputs[0], inputs[1])));
  }
}

TEST_CASE("the branch that is not taken neither fails nor spoils a gradient") {
  const BothWays both_ways;
  const auto look_up = both_ways([](Tensor table, Tensor index) {
    return hg::cond(index < 3, [&] { return hg::index_select(table, 0, index); }, [&] { return hg::zeros({1}); });
  });
  CHECK(values(look_up(counting({3}), hg::tensor({2}))) == Values{2});
  CHECK(values(look_up(counting({3}), hg::tensor({9}))) == Values{0});
  CHECK_THAT(error_of([&] { values(look_up(counting({3}), hg::tensor({-9}))); }), ContainsSubstring("out of range"));

  const Tensor x = leaf({-1});
  both_ways([](Tensor t) { return hg::cond(t > 0, [&] { return hg::sqrt(t); }, [&] { return t * 2; }); })(x).backward();
  CHECK(values(x.grad()) == Values{2});
}

TEST_CASE("while_loop runs as long as the data say") {
  const BothWays both_ways;
  const auto steps = both_ways(collatz_steps);
  for (const auto& [n, count] : {std::pair(1, 0), {6, 8}, {27, 111}}) CHECK(steps(hg::tensor(n)).item<int>() == count);

  const auto root = both_ways(
      [](Tensor x) {
        return hg::while_loop([&](Tensor y) { return hg::abs(y * y - x).max() > 1e-12; },
                              [&](Tensor y) { return (y + x / y) / 2; }, {x})[0];
      },
      {.dynamic = true});
  for (const int size : {2, 50}) {
    const Tensor x = wavy({size}) + 2;
    CHECK(close(root(x), hg::sqrt(x), 1e-10));
    CHECK(close(x, wavy({size}) + 2));
  }

  const auto swapped = both_ways([](Tensor a, Tensor b) {
    const auto swap = [](Tensor x, Tensor y, Tensor left) { return Tensors{y.t(), x, left - 1}; };
    return hg::while_loop([](const Tensors& all) { return all[2] > 0; }, swap, {a, b, hg::tensor(3)});
  })(counting({2, 2}), -counting({2, 2}));
  CHECK(values(swapped[0]) == Values{0, -1, -2, -3});
  CHECK(values(swapped[1]) == Values{0, 2, 1, 3});
}

TEST_CASE("mistakes with control flow are named") {
  const auto error_in = [](const std::function<Tensor(Tensor)>& function) {
    return error_of([&] { hg::compile(function, {.fullgraph = true})(leaf({1, 2})).sum().backward(); });
  };
  const auto same = [](Tensor t) { return t * 1; };
  const auto is_small = [](Tensor t) { return t.sum() < 9; };
  CHECK_THAT(error_in([&](Tensor x) { return hg::cond(x > 0, same, same, {x}); }),
             ContainsSubstring("the condition has to be one element, not bool[2]"));
  CHECK_THAT(error_in([&](Tensor x) { return hg::cond(x[0] > 0, same, [](Tensor t) { return t[0]; }, {x}); }),
             ContainsSubstring("the false branch gives f32[] on cpu, but the true one f32[2]"));
  CHECK_THAT(error_in([&](Tensor x) { return hg::cond(x[0] > 0, same, [](Tensor t) { return t.neg_(); }, {x * 1}); }),
             ContainsSubstring("not possible inside cond"));
  CHECK_THAT(error_in([&](Tensor x) { return hg::cond(x[0] > 0, same, same, {x, x}); }),
             ContainsSubstring("takes 1 tensors is given 2"));
  CHECK_THAT(error_in([&](Tensor x) { return hg::while_loop(is_small, [](Tensor t) { return t > 0; }, {x})[0]; }),
             ContainsSubstring("the body gives bool[2]"));
  CHECK_THAT(error_in([&](Tensor x) { return hg::while_loop(is_small, [](Tensor t) { return t * 2; }, {x})[0]; }),
             ContainsSubstring("while_loop: has no derivative"));
}

TEST_CASE("vmap gives what a loop over the examples does, and so does its gradient") {
  const Tensor w = wavy({4, 4}, 1).requires_grad_();
  const std::vector<std::function<Tensor(Tensor)>> functions = {
      [&](Tensor x) { return hg::softmax(hg::matmul(x, w), 0).t().flatten().slice(0, 1, 9, 2); },
      [&](Tensor x) { return hg::cross_entropy(hg::matmul(w, x.t()), hg::tensor({0, 2, 1, 1})); },
      [&](Tensor x) { return hg::index_select(w, 1, x.argmax(1)) * hg::cumsum(x, 1).t(); },
      [&](Tensor x) { return hg::conv2d(x.view({1, 1, 3, 4}), w.view({4, 1, 2, 2})).relu(); },
      [&](Tensor x) { return hg::layer_norm(std::get<0>(hg::sort(hg::cat({x, w}), 0)), {4}); },
      [&](Tensor x) { return cube_or_sine(x, w[0]); },
      [&](Tensor x) { return hg::vmap([&](Tensor row) { return hg::matmul(row, w[1]) * x; })(x); },
      [&](Tensor x) {
        Tensor y = w * 1;
        y[1] += x[2];
        return y;
      },
  };
  const BothWays both_ways;
  for (const auto& function : functions) {
    CAPTURE(&function - functions.data());
    const Tensor batch = wavy({5, 3, 4}).requires_grad_();
    const Tensor mapped = both_ways(hg::vmap(function))(batch);
    const Tensor looped = one_by_one(function, batch);
    CHECK(close(mapped, looped));
    const autograd::GradOptions seed = {.grad_outputs = {wavy(looped.sizes(), 2)}};
    const Tensors expected = autograd::grad({looped}, {batch, w}, seed);
    const Tensors found = autograd::grad({mapped}, {batch, w}, seed);
    CHECK((close(found[0], expected[0]) && close(found[1], expected[1])));
  }
}

TEST_CASE("vmap takes dimensions, loops of unequal length and gradients of each example") {
  const BothWays both_ways;
  const Tensor a = wavy({3, 5});
  const Tensor b = wavy({3}, 1);
  const auto product =
      hg::vmap([](Tensor x, Tensor y) { return x * y; }, {.in_dims = {1, std::nullopt}, .out_dims = -1});
  CHECK(close(both_ways(product)(a, b), a * b.unsqueeze(1)));
  const auto twice = [](Tensor x) { return Tensors{x, -x}; };
  const Tensors both = both_ways(hg::vmap(twice, {.out_dims = {1, 0}}))(a);
  CHECK(close(both[0], a.t()));
  CHECK(close(both[1], -a));
  CHECK_ERROR(hg::vmap(twice, {.out_dims = {0, 0, 0}})(a), "vmap: has 3 out_dims for 2 results");
  CHECK(values(both_ways(hg::vmap(collatz_steps))(hg::tensor({1, 6, 27}))) == Values{0, 8, 111});

  const Tensor w = b.clone().requires_grad_();
  const auto gradient = [&](Tensor x) { return autograd::grad({hg::matmul(x, w).square()}, {w})[0]; };
  const auto gradients = both_ways(hg::vmap(gradient), {.dynamic_dims = {{0, 0}}});
  for (const int count : {2, 7}) CHECK(close(gradients(wavy({count, 3})), one_by_one(gradient, wavy({count, 3}))));

  CHECK_THAT(error_of([&] { hg::vmap([](Tensor x, Tensor y) { return x + y; })(a, a.t()); }),
             ContainsSubstring("argument 1 has 5 examples, but argument 0 has 3"));
  CHECK_THAT(error_of([&] { hg::vmap([](Tensor x) { return x * x.sum().item<double>(); })(a); }),
             ContainsSubstring("not possible inside vmap"));
  CHECK_THAT(error_of([&] { hg::vmap([](Tensor x) { return hg::dropout(x); })(a); }), ContainsSubstring("vmap"));
}

TEST_CASE("jvp, jacobian and hessian give the closed forms") {
  const BothWays both_ways;
  const Tensor a = wavy({2, 3}, 1);
  const Tensor x = wavy({3});
  const Tensor direction = wavy({3}, 2);
  const auto f = [&](Tensor t) { return hg::matmul(a, hg::sin(t)); };
  const auto compiled_f = hg::compile(f);
  const Tensor jacobian = a * hg::cos(x);
  CHECK(close(both_ways([&](Tensor t) { return autograd::jacobian(f, t); })(x), jacobian));
  CHECK(close(autograd::jacobian([&](Tensor t) { return compiled_f(t); }, x), jacobian));
  CHECK(close(both_ways([&](Tensor t, Tensor v) { return autograd::jvp(f, {t}, {v}).second[0]; })(x, direction),
              hg::matmul(jacobian, direction)));

  const Tensor p = hg::softmax(x, 0);
  const auto curvature = both_ways([](Tensor t) {
    return autograd::hessian([](Tensor u) { return hg::logsumexp(u, {0}); }, t, /*create_graph=*/true);
  });
  CHECK(close(curvature(x), hg::eye(3, DType::Float64) * p - p.unsqueeze(1) * p));
  CHECK(autograd::gradcheck(curvature, {x.clone().requires_grad_()}));

  const auto blocks = autograd::jacobian([](Tensor u, Tensor v) { return Tensors{u * 2, v.sum()}; }, {x, a});
  CHECK(close(blocks[0][1], hg::zeros({3, 2, 3})));
  CHECK(close(blocks[1][1], hg::ones({2, 3})));
}

TEST_CASE("a form that gives one tensor drops no other") {
  const Tensor x = wavy({2});
  const auto one = [](Tensor y) { return y; };
  const auto two = [](Tensor y) { return Tensors{y, y}; };
  const std::string complaint = ": has 2 results, but is called in the form that gives one";
  CHECK_ERROR(autograd::jacobian(two, x), "jacobian" + complaint);
  CHECK_ERROR(hg::cond(hg::tensor(false), one, two, {x}), "cond" + complaint);
}

TEST_CASE("gradcheck names a wrong derivative") {
  const auto wrong = BothWays()([](Tensor x) { return x * x.detach(); });
  const Tensor x = wavy({2}).requires_grad_();
  CHECK_FALSE(autograd::gradcheck(wrong, {x}, {.raise_exception = false}));
  CHECK_THAT(error_of([&] { autograd::gradcheck(wrong, {x}); }), ContainsSubstring("input 0"));
  CHECK_ERROR(autograd::gradcheck(wrong, {leaf({1})}),
              "gradcheck: input 0 is f32[1], but finite differences need float64");
}

TEST_CASE("the results of control flow alias nothing, and a branch leaves no mark outside") {
  const auto f = BothWays()([](Tensor x) {
    const Tensor h = x * 1;
    hg::cond(x > 0, [&] { return h; }, [&] { return -h; }).add_(10);
    return h;
  });
  CHECK(values(f(hg::ones({1}))) == Values{1});
  const auto hooks = hg::compile([](Tensor x) {
    const Tensor h = x * 1;
    return hg::cond(
        x < 0, [&] { return h.register_hook([](const Tensor& g) { return -g; }), h * 2; }, [&] { return h * 3; });
  });
  CHECK_THAT(error_of([&] { hooks(leaf({1})); }), ContainsSubstring("not possible inside cond"));
}
