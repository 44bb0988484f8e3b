// Verify mode through the C++ API.

#include <array>

#include "tests/frontend/call_kernels.h"
#include "tests/frontend/tiny_training.h"
#include "tests/support/accusation.h"
#include "tests/support/miscompile.h"

namespace {

using hg::testing::FaultFolder;
using hg::testing::ScopedVariable;
using hg::testing::three_layers;

struct ThreeLayers {
  Tensor operator()(Tensor x) const {
    const Tensor hidden = hg::tanh(hg::matmul(x, u));
    const Tensor waves = hg::sin(hg::matmul(hidden, v));
    return hg::matmul(waves, w);
  }

  static constexpr int kSecondLine = __LINE__ - 4;
  Tensor u = counting({17, 19}).div(300).contiguous();
  Tensor v = counting({19, 23}).div(4000).contiguous();
  Tensor w = counting({23, 5});
};

TEST_CASE_METHOD(FaultFolder, "verify names the wrong kernel and its line, compiled or not") {
  hg::testing::miscompile(three_layers("sin", 11), three_layers("cos", 11));
  const ThreeLayers model;
  const Tensor x = counting({11, 17});
  hg::synchronize();
  const auto names_it = ContainsSubstring(
      fmt::format("verify: kernel 1 (matmul+sin at verify_test.cpp:{}) is the first", ThreeLayers::kSecondLine));
  CHECK_NOTHROW(values(model(x)));
  CHECK_THAT(error_of([&] { hg::compile(model, {.verify = true})(x); }), names_it);

  const ScopedVariable everywhere("HAGANE_VERIFY", "1");
  CHECK_THAT(error_of([&] { hg::compile(model)(x); }), names_it);
  const Tensor lazy = model(x);
  CHECK_THAT(error_of([&] { values(lazy); }), names_it);
}

TEST_CASE_METHOD(FaultFolder, "verify saves a graph and inputs that show the fault again") {
  hg::testing::miscompile(three_layers("sin", 9), three_layers("cos", 9));
  const Tensor x = counting({9, 17});
  const std::string message = error_of([&] { hg::compile(ThreeLayers(), {.verify = true})(x); });
  const std::filesystem::path saved = std::filesystem::directory_iterator(folder.path())->path();
  CHECK_THAT(message, ContainsSubstring(fmt::format("hagane run {0}/fault.hir --inputs {0} ", saved.string())));

  const hg::ir::Graph graph = hg::ir::parse_graph(hg::testing::contents_of(saved / "fault.hir"));
  std::vector<Tensor> inputs;
  std::vector<void*> addresses;
  for (const hg::ir::Port& input : graph.inputs())
    addresses.push_back(inputs.emplace_back(hg::load_npy(saved / (input.name + ".npy"))).data_ptr<float>());
  CHECK(values(inputs.front()) == values(x));
  std::vector<float> y(9 * 5);
  const std::array<void*, 1> outputs = {y.data()};
  const std::string again =
      error_of([&] { hg::codegen::compile(graph, {}, {.verify = true}).program->run(addresses, outputs, {}); });
  CHECK(again.substr(0, again.find("To repeat")) == message.substr(0, message.find("To repeat")));
}

TEST_CASE_METHOD(FaultFolder, "verify finds no fault in training, and changes no bit of it") {
  const Compiling compiling = GENERATE(Compiling::Nothing, Compiling::Model, Compiling::WholeStep);
  const Values plain = values(train(compiling, {}, 3).weights);
  const ScopedVariable everywhere("HAGANE_VERIFY", "1");
  CHECK(values(train(compiling, {}, 3).weights) == plain);
}

TEST_CASE_METHOD(FaultFolder, "verify finds no fault in calls, checkpoints and offloading") {
  const std::function<Tensor(Tensor)> layer = [](Tensor y) { return hg::tanh(y * y).exp(); };
  const std::function<Tensor(Tensor)> plain = [&](Tensor x) {
    const Tensor large = hg::checkpoint(layer, x) * hg::linspace(0, 1, 4000).unsqueeze(1);
    return (hg::offload(layer, large).mean({0}) * every_call(x.detach())).sum();
  };
  const auto gradient_of = [](const std::function<Tensor(Tensor)>& f) {
    const Tensor x = hg::tensor(std::vector<float>{1, 0.5, 0.25, 2, 3}).requires_grad_();
    for (int call = 0; call < 2; ++call) f(x).backward();
    return x.grad().clone();
  };
  const Tensor expected = gradient_of(plain);
  CHECK(close(gradient_of(hg::compile(plain, {.fullgraph = true, .verify = true})), expected));
  const ScopedVariable everywhere("HAGANE_VERIFY", "1");
  CHECK(close(gradient_of(plain), expected));
}

TEST_CASE("verify accuses no call whose operands or insides round otherwise than in the interpreter") {
  const ScratchFolder folder;
  const auto f = [](Tensor x) {
    const auto total = [](Tensor y) { return hg::matmul(y, y.t()).exp().sum(0); };
    return every_call(hg::cond(x.sum() > 0, total, total, {hg::softmax(x, 1)}));
  };
  hg::compile(f, {.dump = folder.path})(counting({7, 33}));
  const auto captured = std::filesystem::directory_iterator(folder.path)->path() / "01-captured.hir";
  const hg::ir::Graph graph = hg::ir::parse_graph(hg::testing::contents_of(captured));
  CHECK(hg::testing::accusation({graph, {{}}}, hg::codegen::compile(graph, {}), 1).empty());
}

TEST_CASE_METHOD(FaultFolder, "verify names an opaque op that is not a pure function") {
  float calls = 0;
  hg::Library library("impure");
  library.define("count(Tensor x) -> Tensor")
      .register_fake("count", [](Tensor x) { return x; })
      .kernel("count", hg::Device(),
              [&](const hg::KernelBuffer&, const hg::KernelBuffer& y) { *y.data_ptr<float>() = ++calls; });
  const auto f = hg::compile([](Tensor x) { return hg::call_op("impure::count", {x + 1}) * 2; }, {.verify = true});
  CHECK_THAT(error_of([&] { f(counting({1})); }), ContainsSubstring("kernel 1 (impure::count at verify_test.cpp:"));
}

TEST_CASE("verify allows a choice that rounding decides") {
  // The interpreter's float64 keeps the 1, which float32 loses in most orders.
  const Tensor x = hg::tensor(std::vector<float>{1, 1e8F, -1e8F, 0.25F, 0.25F, 0}, {2, 3});
  const auto pick = [](Tensor rows) { return hg::matmul(rows, rows.abs().sign().t()).argmax(0); };
  CHECK(values(hg::compile(pick, {.verify = true})(x)) == values(hg::compile(pick)(x)));
}

TEST_CASE("verify notices a captured C++ value that has changed") {
  double scale = 2;
  bool squashes = false;
  int64_t start = 0;
  int64_t count = 1;
  size_t which = 0;
  float element = 1;
  const std::vector<Tensor> biases = {counting({1}), counting({1})};
  const int line = __LINE__ + 3;
  const auto f = hg::compile(
      [&](Tensor x) {
        const Tensor y = x.narrow(0, start, 2) * scale + biases[which] + hg::tensor(std::vector{element, 2.0F});
        return std::tuple(squashes ? hg::tanh(y) : hg::relu(y), count);
      },
      {.verify = true});
  const Tensor x = counting({4});
  const auto complaint_after = [&](auto& variable, auto value) {
    CHECK(values(std::get<0>(f(x))) == Values{1, 4});
    const auto old = std::exchange(variable, value);
    std::string message = error_of([&] { f(x); });
    variable = old;
    return message;
  };
  CHECK_THAT(complaint_after(scale, 3), ContainsSubstring("changed since it was traced: mul has 3 where it had 2") &&
                                            ContainsSubstring(fmt::format("(verify_test.cpp:{})", line)));
  CHECK_THAT(complaint_after(squashes, true), ContainsSubstring("tanh stands where relu did"));
  CHECK_THAT(complaint_after(start, 1), ContainsSubstring("has other arguments"));
  CHECK_THAT(complaint_after(which, 1), ContainsSubstring("other captured tensors"));
  CHECK_THAT(complaint_after(element, 5.0F), ContainsSubstring("has other elements"));
  CHECK_THAT(complaint_after(count, 7), ContainsSubstring("returns 7 where it returned 1"));
  CHECK(f.compile_count() == 1);
}

TEST_CASE("verify takes arguments that alias each other or a captured tensor for no change") {
  const Tensor weight = counting({3});
  const auto f = hg::compile([&](Tensor a, Tensor b) { return a * weight + b; }, {.verify = true});
  const Tensor other = counting({3});
  f(other, counting({3}));
  CHECK(values(f(other, other)) == Values{0, 2, 6});
  CHECK(values(f(weight, other)) == Values{0, 2, 6});
}

TEST_CASE("verify tells a changed value from changed sizes") {
  double shift = 1;
  const auto f = hg::compile([&](Tensor x) { return hg::softmax(x.t() + shift, 0).flatten(); }, {.verify = true});
  for (const int64_t rows : {3, 4, 7, 3, 1, 0, 9}) CHECK(f(counting({rows, 5})).numel() == 5 * rows);
  shift = 2;
  CHECK_THAT(error_of([&] { f(counting({6, 5})); }), ContainsSubstring("add has 2 where it had 1"));
}

}  // namespace
