// `compile`: arguments and results, captures, guards, graph breaks and reports.

#include <fstream>
#include <set>

#include "tests/frontend/checks.h"

TEST_CASE("a function is traced once and called many times") {
  int traces = 0;
  const auto f = hg::compile([&](Tensor x, Tensor w) {
    ++traces;
    return hg::relu(hg::matmul(x, w)).sum();
  });
  CHECK(f(counting({2, 2}), counting({2, 2})).item<float>() == 22);
  CHECK(f(hg::ones({2, 2}), counting({2, 2}) - 2).item<float>() == 0);
  CHECK(traces == 1);
  CHECK(f.compile_count() == 1);
}

TEST_CASE("arguments and results may be vectors, tuples, optionals and numbers") {
  const auto f =
      hg::compile([](const std::vector<Tensor>& parts, std::optional<Tensor> bias, std::tuple<int, double> scale) {
        const Tensor joined = hg::cat(parts) * std::get<1>(scale);
        return std::tuple(bias ? joined + *bias : joined, std::get<0>(scale) + 1, joined.size(0), Tensor());
      });
  const Tensor x = counting({2});
  const auto [joined, count, size, nothing] = f(std::vector{x, x}, std::nullopt, std::tuple(1, 2.0));
  CHECK(values(joined) == Values{0, 2, 0, 2});
  CHECK(count == 2);
  CHECK(size == 4);
  CHECK_FALSE(nothing.defined());
  CHECK(values(std::get<0>(f(std::vector{x}, x, std::tuple(1, 2.0)))) == Values{0, 3});
}

TEST_CASE("plain numbers are guarded, and a Scalar is not") {
  const auto plain = hg::compile([](Tensor x, double factor) { return x * factor; });
  const auto traced = hg::compile([](Tensor x, hg::Scalar factor) { return x * factor; });
  const auto branching = hg::compile([](Tensor x, hg::Scalar factor) { return factor > 2 ? x : -x; });
  for (const double factor : {2.0, 3.0, 2.0}) {
    CHECK(values(plain(counting({2}), factor)) == Values{0, factor});
    CHECK(values(traced(counting({2}), factor)) == Values{0, factor});
    CHECK(values(branching(counting({2}), factor)) == Values{0, factor > 2 ? 1.0 : -1.0});
  }
  CHECK(plain.compile_count() == 2);
  CHECK(traced.compile_count() == 1);
  CHECK_THAT(plain.explain(), ContainsSubstring("recompiled because argument 1 changed from 2"));
}

TEST_CASE("each recompile gives its reason") {
  const auto f = hg::compile([](Tensor x) { return x + 1; });
  const auto reason_for = [&](const Tensor& x) {
    CHECK(close(f(x), x + 1));
    const std::string text = f.explain();
    return text.substr(text.rfind("\ntrace"));
  };
  f(counting({2, 2}));
  CHECK_THAT(reason_for(counting({2, 2}).t()), ContainsSubstring("strides [2, 1] to f32[2, 2] with strides [1, 2]"));
  CHECK_THAT(reason_for(hg::ones({2, 2}, DType::Int32)), ContainsSubstring("to i32[2, 2]"));
  CHECK_THAT(reason_for(counting({2, 2}).requires_grad_()), ContainsSubstring("argument 0 changed in requires_grad"));
  const hg::NoGradGuard no_grad;
  CHECK_THAT(reason_for(counting({2, 2})), ContainsSubstring("grad mode changed"));
  CHECK_THAT(f.explain(), ContainsSubstring("5 graphs, 4 recompiles, 0 graph breaks"));
}

TEST_CASE("past its bound on recompiles a function runs lazily or throws") {
  const auto scale = [](Tensor x, int factor) { return x * factor; };
  const auto lenient = hg::compile(scale, {.max_recompiles = 1});
  for (int factor = 1; factor <= 4; ++factor) CHECK(lenient(hg::ones({}), factor).item<int>() == factor);
  CHECK(lenient.compile_count() == 2);
  CHECK_THAT(lenient.explain(), ContainsSubstring("2 calls ran lazily past max_recompiles"));

  const auto strict = hg::compile(scale, {.max_recompiles = 0, .throw_past_limit = true});
  strict(hg::ones({}), 1);
  CHECK_THAT(error_of([&] { strict(hg::ones({}), 2); }),
             ContainsSubstring("max_recompiles is 0, but argument 1 changed from 1 to 2"));
  CHECK(strict(hg::ones({}), 1).item<int>() == 1);
}

TEST_CASE("captured tensors are read at each call, and their writes replayed") {
  Tensor step = hg::ones({2});
  const Tensor total = hg::zeros({2});
  const auto f = hg::compile([&] { total += step; });
  f();
  step.mul_(10);
  f();
  CHECK(values(total) == Values{11, 11});
  CHECK(f.compile_count() == 1);

  step = counting({2});
  f();
  CHECK(values(total) == Values{11, 12});
  CHECK_THAT(f.explain(), ContainsSubstring("a captured tensor was reassigned"));
}

TEST_CASE("arguments may alias each other and captured tensors") {
  const Tensor captured = counting({4});
  const auto f = hg::compile([&](Tensor a, Tensor b) {
    a.add_(1);
    return b + captured.slice(0, 0, 2);
  });
  const Tensor x = counting({4});
  CHECK(values(f(counting({2}), counting({2}))) == Values{0, 2});
  CHECK(values(f(x.slice(0, 0, 2), x.slice(0, 1, 3))) == Values{2, 3});
  CHECK(values(f(x.slice(0, 2, 4), x.slice(0, 1, 3))) == Values{2, 4});
  CHECK(values(x) == Values{1, 2, 3, 4});
  const Tensor same = counting({2});
  CHECK(values(f(same, same)) == Values{1, 3});
  CHECK(values(f(captured.slice(0, 1, 3), counting({2}))) == Values{0, 3});
  CHECK(values(captured) == Values{0, 2, 3, 3});
}

TEST_CASE("results alias as they would uncompiled") {
  const auto f = hg::compile([](Tensor x) {
    const Tensor y = x * 2;
    return std::vector{x, x[1], y, y.t(), y.clone(), x.clone()};
  });
  const Tensor x = counting({2, 2});
  const std::vector<Tensor> results = f(x);
  CHECK(results[0].is_same(x));
  results[1].zero_();
  results[3][0].fill_(9);
  CHECK(values(x) == Values{0, 1, 0, 0});
  CHECK(values(results[2]) == Values{9, 2, 9, 6});
  CHECK(values(results[4]) == Values{0, 2, 4, 6});
  CHECK(values(results[5]) == Values{0, 1, 2, 3});
}

TEST_CASE("any row of a data set passes the same guards") {
  const Tensor data = counting({3, 2});
  const auto f = hg::compile([](Tensor row) { return row.sum(); });
  for (int i = 0; i < 3; ++i) CHECK(f(data[i]).item<int>() == 4 * i + 1);
  CHECK(f.compile_count() == 1);
}

TEST_CASE("a tensor made inside is new at each call") {
  const auto f = hg::compile([] { return hg::tensor({1.0, 2.0}); });
  f().add_(5);
  CHECK(values(f()) == Values{1, 2});
}

TEST_CASE("a compiled function inside another is inlined") {
  const auto inner = hg::compile([](Tensor x) { return x * 2; });
  const auto outer = hg::compile([&](Tensor x) { return inner(x) + 1; }, {.fullgraph = true});
  CHECK(values(outer(counting({2}))) == Values{1, 3});
  CHECK(inner.compile_count() == 0);
}

TEST_CASE("reading a value breaks the graph, and the segments compile once") {
  const Tensor calls = hg::zeros({});
  std::string line;
  const auto body = [&](Tensor x) {
    calls.add_(1);
    const Tensor y = x * x;
    return (line = this_line(), y.sum().item<float>()) > 10 ? y + 1 : y - 1;
  };
  const auto f = hg::compile(body);
  const Tensor x = hg::tensor({1.0, 2.0}).requires_grad_();
  const Tensor y = f(x);
  CHECK(values(y) == Values{0, 3});
  y.sum().backward();
  CHECK(values(x.grad()) == Values{2, 4});
  CHECK_THAT(f.explain(), ContainsSubstring("graph break at item: a tensor's value is read " + line));

  int64_t compiles = 0;
  for (int i = 0; i < 4; ++i) {
    compiles = hg::compile_count();
    CHECK(values(f(hg::tensor({3.0, 4.0}))) == Values{10, 17});
  }
  CHECK(hg::compile_count() == compiles);
  CHECK(calls.item<int>() == 5);

  const std::string message = error_of([&] { hg::compile(body, {.fullgraph = true})(x); });
  CHECK(message == "item: graph break under fullgraph: a tensor's value is read " + line);
}

TEST_CASE("a tensor that escapes breaks the graph, and is real") {
  std::vector<Tensor> log;
  const auto f = hg::compile([&](Tensor x) { log.push_back(x + 1); });
  f(hg::zeros({}));
  f(hg::ones({}));
  REQUIRE(log.size() == 2);
  CHECK(values(hg::stack(log)) == Values{1, 2});
  CHECK_THAT(f.explain(), ContainsSubstring("a traced tensor outlives the function"));

  Tensor state = hg::ones({});
  const auto reassigning = hg::compile([&] { state = state * 2; });
  for (int i = 0; i < 12; ++i) reassigning();
  CHECK(state.item<int>() == 4096);
}

TEST_CASE("wrapped memory is read at each call, and wrapping it inside breaks the graph") {
  float outside = 0;
  const Tensor wrapped = hg::from_blob(&outside, {});
  const auto captures = hg::compile([&] { return wrapped * 2; }, {.fullgraph = true});
  const auto wraps = hg::compile([&] {
    std::vector<float> local = {outside};
    return hg::from_blob(local.data(), {}) * 2;
  });
  for (const float value : {1.0F, 2.0F}) {
    outside = value;
    CHECK(captures().item<float>() == 2 * value);
    CHECK(wraps().item<float>() == 2 * value);
  }
}

TEST_CASE("an exception in a trace leaves what came before it") {
  const Tensor x = hg::zeros({2});
  const auto f = hg::compile([](Tensor t, bool fails) {
    t.add_(1);
    if (fails) throw std::logic_error("mine");
  });
  CHECK_THROWS_AS(f(x, true), std::logic_error);
  f(x, false);
  CHECK(values(x) == Values{2, 2});
}

TEST_CASE("explain lists graphs, kernels, guards, time and memory") {
  const auto f = hg::compile([](Tensor x) { return hg::softmax(x * 2, -1); });
  f(counting({4, 8}).requires_grad_()).sum().backward();
  for (const char* part : {"function at compile_test.cpp:", "1 kernel", "compile time", "peak memory",
                           "backward: ", "argument 0 is f32[4, 8] with strides [8, 1], requires grad"}) {
    CHECK_THAT(f.explain(), ContainsSubstring(part));
  }
}

TEST_CASE("a dump holds every stage, tied to the user's lines") {
  const ScratchFolder folder;
  hg::compile([](Tensor x) { return hg::tanh(x).sum(); }, {.dump = folder.path})(counting({4}).requires_grad_());
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path)) {
    if (!entry.is_regular_file()) continue;
    const std::string name = entry.path().filename();
    std::getline(std::ifstream(entry.path()), files[name.substr(name.find('-') + 1)], '\0');
  }
  for (const char* stage : {"captured.hir", "joint.hir", "kernels.txt", "loops.txt", "llvm.ll", "assembly.s"}) {
    INFO(stage);
    CHECK_THAT(files[stage], ContainsSubstring("compile_test.cpp"));
  }
}
