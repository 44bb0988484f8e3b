// Functions with derivatives of their own, the op library, dispatch modes and wrapped tensors.

#include <sstream>

#include "tests/frontend/both_ways.h"

namespace {

using hg::KernelBuffer;
using hg::autograd::AutogradContext;
using hg::autograd::gradcheck;
using hg::autograd::variable_list;

/// scale * x³
struct Cube : hg::autograd::Function<Cube> {
  static Tensor forward(AutogradContext* context, const Tensor& x, double scale) {
    context->save_for_backward({x});
    context->saved_data["scale"] = scale;
    return x * x * x * scale;
  }
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const Tensor x = context->get_saved_variables()[0];
    return {gradients[0] * 3 * x * x * context->saved_data["scale"], {}};
  }
};

/// Its gradient passes straight through the rounding.
struct Rounded : hg::autograd::Function<Rounded> {
  static variable_list forward(AutogradContext* context, const Tensor& x) {
    variable_list results = {hg::round(x), x - hg::round(x)};
    context->mark_non_differentiable({results[1]});
    return results;
  }
  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) { return {gradients[0]}; }
};

struct Miscounted : hg::autograd::Function<Miscounted> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) { return x * 2; }
  static variable_list backward(AutogradContext* /*context*/, const variable_list& /*gradients*/) { return {}; }
};

/// The sums of the rows, times a factor, and their greatest elements.
void summarize(const KernelBuffer& matrix, double factor, const KernelBuffer& sums, const KernelBuffer& greatest) {
  const auto rows = matrix.accessor<const double, 2>();
  if (factor == 0) throw std::invalid_argument("the factor is zero");
  for (int64_t i = 0; i < rows.size(0); ++i) {
    double& sum = sums.accessor<double, 1>()[i] = 0;
    double& best = greatest.accessor<double, 1>()[i] = rows[i][0];
    for (int64_t j = 0; j < rows.size(1); ++j) {
      sum += rows[i][j] * factor;
      best = std::max(best, rows[i][j]);
    }
  }
}

struct Summary : hg::Library {
  Summary() : Library("test") {
    define("summarize(Tensor matrix, float factor=2) -> (Tensor, Tensor)");
    kernel("summarize", "cpu", summarize);
    register_fake("summarize", [](const Tensor& matrix, double /*factor*/) {
      return variable_list(2, hg::empty({matrix.size(0)}, matrix.options()));
    });
  }
  static Tensor of(const Tensor& matrix) {
    const auto results = hg::call_op<variable_list>("test::summarize", {hg::sin(matrix).t()});
    return results[0] * 10 + results[1];
  }
};

struct ExpIsDouble : hg::DispatchMode {
  std::vector<Tensor> dispatch(const hg::DispatchedOp& op, const std::vector<Tensor>& operands) override {
    seen.emplace_back(op.name());
    return op.name() == "exp" ? std::vector{operands[0] * 2} : op(operands);
  }
  std::vector<std::string> seen;
};

}  // namespace

TEST_CASE("a Function has its own derivative, to any order") {
  const BothWays both_ways;
  const auto f = both_ways([](Tensor x) { return hg::sin(Cube::apply(x + 1, 0.5)); });
  const Tensor x = wavy({3}).requires_grad_();
  CHECK(close(f(x), hg::sin(hg::pow(x + 1, 3) / 2)));
  CHECK(gradcheck(f, {x}));
  CHECK(gradcheck([&](Tensor t) { return hg::autograd::grad({f(t).sum()}, {t}, {.create_graph = true})[0]; }, {x}));
  CHECK(Cube::apply(x, 1.0).grad_fn().name() == "CubeBackward");

  const Tensor y = leaf({0.75, 2.25});
  const variable_list parts = both_ways([](Tensor t) { return Rounded::apply(t); })(y);
  CHECK_FALSE(parts[1].requires_grad());
  (parts[0] * parts[1]).sum().backward();
  CHECK(values(y.grad()) == Values{-0.25, 0.25});
}

TEST_CASE("a Function fuses with its neighbours, forward and backward") {
  const auto f = hg::compile([](Tensor x) { return hg::autograd::grad({Cube::apply(x + 1, 2.0).sum()}, {x})[0] - 1; });
  CHECK(values(f(leaf({0, 1}))) == Values{5, 23});
  CHECK_THAT(f.explain(), ContainsSubstring("1 kernel"));
}

TEST_CASE("mistakes with a Function are named") {
  const Tensor x = leaf({1}) * 1;
  CHECK_THAT(error_of([&] { Miscounted::apply(x).backward(); }),
             ContainsSubstring("Miscounted: backward gives 0 gradients for 1 arguments"));
  const Tensor cube = Cube::apply(x, 1.0);
  x.add_(1);
  CHECK_THAT(error_of([&] { cube.backward(); }), ContainsSubstring("modified in place"));
}

TEST_CASE("an op that is a composition is called by name, and differentiated") {
  hg::Library library("my_ops");
  library.define("my_ops::relu_squared(Tensor x) -> Tensor")
      .impl("relu_squared", [](const Tensor& x) { return hg::relu(x).square(); })
      .define("shift(Tensor x, Tensor? by=None, *, int[] dims=[0], bool twice=False) -> Tensor")
      .impl("shift", "cpu", [](const Tensor& x, const Tensor& by, const std::vector<int64_t>& dims, bool twice) {
        return hg::flip(by.defined() ? x + by : x, dims) * (twice ? 2 : 1);
      });
  const Tensor x = leaf({-1, 3});
  const Tensor y = BothWays()([](Tensor t) {
    return hg::call_op("my_ops::shift", {hg::call_op("my_ops::relu_squared", {t})}) +
           hg::call_op("my_ops::shift", {t, t, std::vector<int64_t>{0}, true});
  })(x);
  CHECK(values(y) == Values{21, -4});
  y.sum().backward();
  CHECK(values(x.grad()) == Values{4, 10});
}

TEST_CASE("an opaque op is a step of one program for all sizes") {
  const Summary library;
  const auto f = BothWays()(Summary::of, {.dynamic = true});
  for (const hg::Sizes& sizes : {hg::Sizes{2, 3}, hg::Sizes{70, 9}, hg::Sizes{4, 0}}) {
    const Tensor x = wavy(sizes);
    CHECK(close(f(x), hg::sin(x).sum(0) * 20 + hg::sin(x).amax({0})));
  }
  CHECK(close(hg::vmap(Summary::of)(wavy({2, 3, 4}))[1], Summary::of(wavy({2, 3, 4})[1])));
  CHECK_THAT(error_of([&] { f(wavy({2, 2}).requires_grad_()).sum().backward(); }),
             ContainsSubstring("test::summarize: has no derivative"));
}

TEST_CASE("an opaque op takes a derivative") {
  Summary library;
  library.register_autograd("summarize", [](Tensor of_sums, Tensor of_greatest, Tensor matrix, double factor) {
    return of_sums.unsqueeze(1) * factor + of_greatest.unsqueeze(1) * (matrix == matrix.amax({1}, true));
  });
  CHECK(gradcheck(BothWays()(Summary::of), {wavy({3, 2}).requires_grad_()}));
}

TEST_CASE("what a kernel throws names the op, and keeps the writes after it from happening") {
  const Summary library;
  const Tensor total = hg::ones({2}, DType::Float64);
  const auto f = BothWays()(
      [&](Tensor x, double factor) { total.add_(hg::call_op<variable_list>("test::summarize", {x, factor})[0]); });
  CHECK_THAT(error_of([&] { f(wavy({2, 2}), 0), hg::synchronize(); }),
             ContainsSubstring("test::summarize: the factor is zero (extending_test.cpp:"));
  CHECK(values(total) == Values{1, 1});
  CHECK_THAT(error_of([&] { f(counting({2, 2}), 1), hg::synchronize(); }),
             ContainsSubstring("f32[2, 2] is accessed as f64 of 2 dimensions"));
}

TEST_CASE("mistakes with the op library are named") {
  Summary library;
  const Tensor x = wavy({2, 2});
  CHECK_ERROR(hg::call_op("test::other", {x}), "call_op: no op \"test::other\" is defined");
  CHECK_ERROR(hg::call_op("test::summarize", {}), "test::summarize: the argument `matrix` is missing");
  CHECK_ERROR(hg::call_op("test::summarize", {x, x}), "test::summarize: `factor` has to be float, not Tensor");
  CHECK_ERROR(library.define("summarize(Tensor x) -> Tensor"), "define: test::summarize is defined already");
  CHECK_ERROR(library.define("a::b(Tensor x) -> Tensor"), "define: a::b is not in the namespace test");
  for (const char* schema : {"", "f(", "f(Tensor) -> Tensor", "f(str x) -> Tensor", "f(Tensor(a!) x) -> Tensor",
                             "f(int n=x) -> Tensor", "f(int a, int a) -> Tensor", "f() -> int", "f() -> Tensor x"})
    CHECK_THAT(error_of([&] { library.define(schema); }), ContainsSubstring("of the schema"));
  library.define("pair(Tensor x) -> (Tensor, Tensor)").impl("pair", [](Tensor t) { return variable_list{t, t}; });
  CHECK_ERROR(hg::call_op("test::pair", {x}), "test::pair: has 2 results, but is called in the form that gives one");
  library.define("bare(Tensor x) -> Tensor");
  CHECK_ERROR(hg::call_op("test::bare", {x}), "test::bare: has no implementation for cpu");
  CHECK_THAT(error_of([&] { library.impl("bare", [](const Tensor& t, int64_t /*n*/) { return t; }); }),
             ContainsSubstring("has to take (Tensor), not (Tensor, int)"));
}

TEST_CASE("a dispatch mode replaces ops, around a function or inside it") {
  const BothWays both_ways;
  ExpIsDouble mode;
  const auto f = both_ways([](Tensor x) { return hg::exp(x) + 1; });
  CHECK(values(f(hg::zeros({1}))) == Values{2});
  CHECK(values((hg::DispatchModeGuard(mode), f(counting({2})))) == Values{1, 3});
  CHECK(mode.seen == std::vector<std::string>{"exp", "add"});
  CHECK(values(f(hg::zeros({1}))) == Values{2});
  const auto inside = both_ways([&](Tensor x) {
    const Tensor replaced = (hg::DispatchModeGuard(mode), hg::exp(x));
    return hg::exp(replaced);
  });
  CHECK(close(inside(counting({2})), hg::exp(counting({2}) * 2)));
}

TEST_CASE("the logging mode and the FLOP counter see forward and backward ops, and nest") {
  const Tensor image = hg::ones({2, 3, 8, 8}).requires_grad_();
  const Tensor filter = hg::ones({4, 3, 3, 3}).requires_grad_();
  const Tensor w = hg::ones({6, 5}).requires_grad_();
  const auto f = BothWays()([&](Tensor x) { return hg::softmax(hg::matmul(hg::conv2d(x, filter), w), 1); });
  std::ostringstream log;
  hg::LoggingMode logging(log);
  hg::FlopCounterMode counter;
  const hg::DispatchModeGuard outer(logging);
  const hg::DispatchModeGuard inner(counter);
  const Tensor y = f(image);
  const int64_t forward = 2 * (2 * 4 * 6 * 6) * (27 + 5);
  CHECK(counter.get_total_flops() == forward);
  y.sum().backward();
  CHECK(counter.get_total_flops() == 3 * forward);
  CHECK_THAT(log.str(), ContainsSubstring("softmax(f32[2, 4, 6, 5], axis=1) -> f32[2, 4, 6, 5]\n"));
  CHECK_THAT(log.str(), ContainsSubstring("# backward"));
}

TEST_CASE("a wrapped tensor intercepts only the ops that touch it") {
  const auto handler = std::make_shared<ExpIsDouble>();
  const auto f = BothWays()([&](Tensor x, Tensor y) {
    const Tensor mixed = hg::exp(hg::wrap(x, handler).t() + hg::exp(y));
    CHECK(hg::handler_of(mixed) == handler);
    return hg::exp(hg::unwrap(mixed) * 0);
  });
  CHECK(values(f(counting({1, 2}), hg::zeros({1}))) == Values{1, 1});
  CHECK(handler->seen == std::vector<std::string>{"add", "exp"});

  const auto outside = hg::compile([](Tensor x) { return hg::exp(x); });
  for (int call = 0; call < 2; ++call) {
    CHECK(values(outside(hg::zeros({1}))) == Values{1});
    CHECK(values(outside(hg::wrap(hg::zeros({1}), handler))) == Values{0});
  }
}

TEST_CASE("modes and wrappers reach through vmap, cond and Functions") {
  const BothWays both_ways;
  hg::FlopCounterMode counter;
  both_ways([&](Tensor x) {
    const hg::DispatchModeGuard guard(counter);
    return hg::vmap([](Tensor example) { return hg::matmul(example, hg::ones({3, 4})); })(x);
  })(hg::ones({10, 2, 3}));
  CHECK(counter.get_total_flops() == 480);

  const auto f = both_ways([](Tensor x) {
    Tensor doubled = hg::vmap([](Tensor t) { return hg::exp(t); })(hg::wrap(x, std::make_shared<ExpIsDouble>()));
    const Tensor chosen = hg::cond(x > 0, [&] { return doubled + 1; }, [&] { return doubled; });
    return hg::unwrap(hg::exp(Cube::apply(hg::exp(chosen), 1.0)));
  });
  CHECK(values(f(leaf({1}))) == Values{432});
}

TEST_CASE("no op, pending or compiled, outlasts its definition") {
  const auto f = BothWays()([](Tensor x) { return hg::call_op("test::repeat", {x}); });
  std::vector<Tensor> results;
  for (const int count : {1, 3}) {
    hg::Library library("test");
    library.define("repeat(Tensor x) -> Tensor")
        .register_fake("repeat", [=](const Tensor& /*x*/) { return hg::empty({count}); })
        .kernel("repeat", "cpu", [=](const KernelBuffer& x, const KernelBuffer& y) {
          std::fill_n(y.data_ptr<float>(), count, *x.data_ptr<float>() + count);
        });
    results.push_back(f(hg::ones({1})));
  }
  CHECK(values(hg::cat(results)) == Values{2, 4, 4, 4});
  CHECK_THAT(error_of([&] { f(hg::ones({1})); }), ContainsSubstring("no op \"test::repeat\" is defined"));
}
