#include <limits>

#include "tests/frontend/call_kernels.h"
#include "tests/frontend/tiny_training.h"

namespace {

using hg::autograd::detect_anomaly;
using Unary = std::function<Tensor(Tensor)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Unary maybe_compiled(const Unary& function, bool compiles) {
  return compiles ? Unary(hg::compile(function, {.fullgraph = true})) : function;
}

Tensor floats(const std::vector<float>& elements) { return hg::tensor(elements); }

std::string at_line(const std::string& what, int line) {
  return "detect_anomaly: " + what + " (anomaly_test.cpp:" + std::to_string(line) + ")";
}

TEST_CASE("detect_anomaly names the first op that makes a NaN or an infinity, inside a fused kernel") {
  const int line = __LINE__;
  const Unary chain = [](Tensor x) {
    const Tensor shifted = x - 1;
    const Tensor logarithm = hg::log(shifted);
    const Tensor root = hg::sqrt(logarithm);
    return hg::tanh(root).sum();
  };
  const Unary f = maybe_compiled(chain, GENERATE(false, true));
  CHECK(std::isnan(f(floats({3, 0})).item<float>()));

  const auto guard = detect_anomaly();
  CHECK(f(floats({2, 2})).item<float>() == 0);
  CHECK(error_of([&] { values(f(floats({3, 0}))); }) == at_line("log made a NaN", line + 3));
  CHECK(error_of([&] { values(f(floats({3, 1}))); }) == at_line("log made an infinity", line + 3));
  CHECK(error_of([&] { values(f(floats({3, 1.5}))); }) == at_line("sqrt made a NaN", line + 4));
}

TEST_CASE("detect_anomaly names the forward line of a derivative") {
  const int line = __LINE__;
  const Unary distance = [](Tensor x) {
    const Tensor squares = (x * x).sum();
    return hg::sqrt(squares) * 2;
  };
  const std::string expected = at_line("the derivative of sqrt made an infinity", line + 3);
  const Tensor x = floats({0, 0}).requires_grad_();
  SECTION("in backward, which leaves the grads alone") {
    const Unary f = maybe_compiled(distance, GENERATE(false, true));
    const auto guard = detect_anomaly();
    const Tensor loss = f(x);
    CHECK(loss.item<float>() == 0);
    CHECK(error_of([&] { loss.backward(); }) == expected);
    CHECK_FALSE(x.grad().defined());
  }
  SECTION("in a checkpoint") {
    const Unary f = maybe_compiled([&](Tensor at) { return hg::checkpoint(distance, at); }, GENERATE(false, true));
    const auto guard = detect_anomaly();
    CHECK(error_of([&] { f(x).backward(); }) == expected);
  }
  SECTION("of values that are offloaded") {
    const Unary spread = [&](Tensor at) { return distance(hg::tanh(at * hg::ones({20000, 1}))); };
    const Unary f = maybe_compiled([&](Tensor at) { return hg::offload(spread, at); }, GENERATE(false, true));
    const auto guard = detect_anomaly();
    CHECK_NOTHROW(f(x + 1).backward());
    CHECK(error_of([&] { f(x).backward(); }) == expected);
  }
  SECTION("in a branch") {
    const Unary f = maybe_compiled([&](Tensor at) { return hg::cond(at.sum() < 1, distance, distance, {at}); },
                                   GENERATE(false, true));
    const auto guard = detect_anomaly();
    CHECK(error_of([&] { f(x).backward(); }) == expected);
  }
  SECTION("of a function that overwrites its input") {
    const Unary f = maybe_compiled([&](Tensor at) { return distance(at.sub_(1)); }, GENERATE(false, true));
    const auto guard = detect_anomaly();
    CHECK(error_of([&] { f(x + 1).backward(); }) == expected);
  }
  SECTION("in grad") {
    const Unary f =
        maybe_compiled([&](Tensor at) { return hg::autograd::grad({distance(at)}, {at})[0]; }, GENERATE(false, true));
    const auto guard = detect_anomaly();
    CHECK(error_of([&] { f(x); }) == expected);
  }
}

TEST_CASE("detect_anomaly looks into loops and branches, and blames other calls as a whole") {
  const bool compiles = GENERATE(false, true);
  const int line = __LINE__;
  const Unary count_down = [](Tensor y) { return hg::log(y) * 2 - 1; };
  const Unary is_positive = [](Tensor y) { return y.amax({0}) > 0; };
  const Unary loop = [&](Tensor x) { return hg::while_loop(is_positive, count_down, {x})[0]; };
  const Unary branch = [&](Tensor x) { return hg::cond(x.sum() > 0, loop, count_down, {x * 1}); };
  const Unary opaque = [](Tensor x) { return opaque_root(x) + 1; };
  const Unary blocks = [](Tensor x) { return block_log(x) + 1; };
  const auto complaint = [&](const Unary& f, const std::vector<float>& x) {
    return error_of([&] { values(maybe_compiled(f, compiles)(floats(x))); });
  };
  const auto guard = detect_anomaly();
  CHECK(complaint(every_call, {1, 2, 3, 4, 5}) == "nothing was thrown");
  CHECK(complaint(branch, {1e9, 3}) == at_line("log made a NaN", line + 1));
  CHECK(complaint(branch, {0, 0}) == at_line("log made an infinity", line + 1));
  CHECK(complaint(opaque, {1, -1}) == at_line("seen::root made a NaN", line + 5));
  CHECK(complaint(blocks, {1, 0}) == at_line("launch made an infinity", line + 6));
}

TEST_CASE("a layer that is compiled by itself has the line of that") {
  const auto guard = detect_anomaly();
  const Tensor x = floats({-std::numeric_limits<float>::infinity()});
  hg::nn::GELU layer;
  CHECK_ERROR(hg::compile(layer)(x), "detect_anomaly: gelu made a NaN");
  CHECK_ERROR(hg::compile(hg::nn::GELU())(x), "detect_anomaly: gelu made a NaN");
}

TEST_CASE("a step with an anomaly writes nothing") {
  const Tensor weight = floats({0, 4}).requires_grad_();
  hg::optim::SGD optimizer({weight}, {.lr = 0.5});
  const Unary step = maybe_compiled(
      [&](Tensor x) {
        optimizer.zero_grad();
        const Tensor loss = hg::sqrt(weight + x).sum();
        loss.backward();
        optimizer.step();
        return loss.detach();
      },
      GENERATE(false, true));
  const auto guard = detect_anomaly();
  CHECK_THAT(error_of([&] { step(floats({0, 0})); }), ContainsSubstring("the derivative of sqrt"));
  CHECK(values(weight) == Values{0, 4});
  step(floats({1, 0}));
  CHECK(values(weight) == Values{-0.25, 3.875});
}

TEST_CASE("masks, guarded derivatives and NaNs that were given are no anomalies") {
  const bool compiles = GENERATE(false, true);
  const auto guard = detect_anomaly();
  const Unary masked = maybe_compiled(
      [](Tensor x) {
        const Tensor scores = x.masked_fill(hg::ones({3, 3}).triu(1) > 0, -kInfinity) * 0.5;
        return hg::softmax(scores, 1).pow(2).sum() + hg::logsumexp(scores, {1}).sum() + (x - x.detach()).norm();
      },
      compiles);
  const Tensor x = counting({3, 3}).requires_grad_();
  masked(x).backward();
  CHECK(hg::isfinite(x.grad()).all().item<bool>());

  const Tensor given = floats({std::numeric_limits<float>::quiet_NaN(), -1});
  CHECK(std::isnan(maybe_compiled([](Tensor y) { return (y + 1).sum(); }, compiles)(given).item<float>()));
  const Unary of_the_rest = maybe_compiled([](Tensor y) { return hg::sqrt(y.slice(0, 1)); }, compiles);
  CHECK_THAT(error_of([&] { values(of_the_rest(given)); }), ContainsSubstring("sqrt made a NaN"));
  const Unary all_masked = maybe_compiled([](Tensor y) { return hg::softmax(y - kInfinity, 0); }, compiles);
  CHECK_THAT(error_of([&] { values(all_masked(floats({1, 2}))); }), ContainsSubstring("softmax made a NaN"));
}

TEST_CASE("detect_anomaly changes no bit of training") {
  const Compiling compiling = GENERATE(Compiling::Nothing, Compiling::Model, Compiling::WholeStep);
  const Tensor plain = train(compiling, {}, 2).losses;
  const auto guard = detect_anomaly();
  CHECK(values(train(compiling, {}, 2).losses) == values(plain));
}

TEST_CASE("lazy code is checked if it is recorded under the guard, and only what depends on an anomaly is lost") {
  const Tensor before = hg::log(floats({-1}));
  Tensor innocent;
  Tensor guilty;
  {
    const auto guard = detect_anomaly();
    CHECK(hg::autograd::is_anomaly_enabled());
    innocent = floats({3}) - 4;
    guilty = hg::log(innocent) + 1;
  }
  CHECK_FALSE(hg::autograd::is_anomaly_enabled());
  CHECK(std::isnan(before.item<float>()));
  CHECK(values(innocent) == Values{-1});
  CHECK_THAT(error_of([&] { values(guilty); }), ContainsSubstring("log made a NaN"));
}

TEST_CASE("detect_anomaly inside a compiled function is a graph break, and so works at every call") {
  const auto f = hg::compile([](Tensor x) {
    const auto guard = detect_anomaly();
    return hg::log(x);
  });
  CHECK(values(f(floats({1}))) == Values{0});
  CHECK_THAT(error_of([&] { values(f(floats({-1}))); }), ContainsSubstring("log made a NaN"));
  CHECK_THAT(f.explain(), ContainsSubstring("switch it around the call"));
}

}  // namespace
