// Trees of modules, and compiled functions that notice when they change.

#include "tests/frontend/checks.h"

namespace {

namespace nn = hg::nn;
using Names = std::vector<std::string>;

struct Scale : nn::Layer {
  explicit Scale(double value) { factor = register_parameter("factor", hg::tensor(value)); }
  Tensor forward(const Tensor& x) override { return x * factor; }

  nn::Parameter factor;
};

struct Chain : nn::Layer {
  Chain() {
    for (const double factor : {2.0, 3.0}) steps->append(Scale(factor));
  }
  Tensor forward(const Tensor& x) override {
    calls.add_(1);
    Tensor y = first(x);
    for (auto& step : *steps) y = step(y);
    return y;
  }

  nn::Child<Scale> first = register_module("first", Scale(5));
  nn::Child<nn::ModuleList<>> steps = register_module("steps", nn::ModuleList<>());
  nn::Buffer calls = register_buffer("calls", hg::zeros({}));
};

template <class Items>
Names names(const Items& items) {
  Names result;
  for (const auto& [name, item] : items) result.push_back(name);
  return result;
}

}  // namespace

TEST_CASE("a module lists its tree under dotted names, and what is shared once") {
  Chain model;
  CHECK(names(model.named_parameters()) == Names{"first.factor", "steps.0.factor", "steps.1.factor"});
  CHECK(names(model.named_buffers()) == Names{"calls"});
  CHECK(names(model.named_modules()) == Names{"", "first", "steps", "steps.0", "steps.1"});
  CHECK(names(model.named_children()) == Names{"first", "steps"});

  const auto compiled = hg::compile(model);
  CHECK(compiled(hg::ones({})).item<int>() == 30);
  model.get_submodule<Scale>("steps.1")->factor = model.first->factor;
  CHECK(model.parameters().size() == 2);
  CHECK(model.state_dict().size() == 4);
  CHECK(compiled(hg::ones({})).item<int>() == 50);
  CHECK(model.calls.item<int>() == 2);
}

TEST_CASE("a state is loaded whole or not at all, with no recompile") {
  Chain model;
  const auto compiled = hg::compile(model);
  compiled(hg::ones({}));
  hg::StateDict state = Chain().state_dict();
  state["first.factor"] = hg::tensor(7);
  model.load_state_dict(state);
  CHECK(compiled(hg::ones({})).item<int>() == 42);
  CHECK(compiled.compile_count() == 1);

  state["first.factor"] = hg::tensor(1.0);
  state["steps.1.factor"] = hg::ones({2});
  CHECK_ERROR(model.load_state_dict(state),
              R"(load_state_dict: "steps.1.factor" is f32[], and cannot be loaded from f32[2])");
  state.erase("steps.1.factor");
  state["extra"] = hg::ones({});
  CHECK_ERROR(model.load_state_dict(state),
              R"(load_state_dict: missing keys: "steps.1.factor"; unexpected keys: "extra")");
  CHECK(model.first->factor.item<int>() == 7);
  CHECK(model.load_state_dict(state, false).missing_keys == Names{"steps.1.factor"});
  CHECK(model.first->factor.item<int>() == 1);
}

TEST_CASE("hooks change arguments and results until they are removed") {
  Chain model;
  const auto compiled = hg::compile(model, {.fullgraph = true});
  const auto both_give = [&](int expected) {
    return model(hg::ones({})).item<int>() == expected && compiled(hg::ones({})).item<int>() == expected;
  };
  CHECK(both_give(30));
  const nn::HookHandle before = model.first->register_forward_pre_hook([](Tensor& x) { x = x + 1; });
  CHECK(both_give(60));
  model.register_forward_hook([](const Tensor& x, Tensor& result) { result = result + x; });
  CHECK(both_give(61));
  before.remove();
  CHECK(both_give(31));
}

TEST_CASE("a child can be replaced by any layer of its signature") {
  const auto model = std::make_shared<Chain>();
  const auto compiled = hg::compile(model);
  CHECK(compiled(-hg::ones({})).item<int>() == -30);
  model->set_submodule("first", nn::Sequential(Scale(-1), nn::ReLU()));
  CHECK(compiled(-hg::ones({})).item<int>() == 6);
  CHECK(model->named_parameters().front().first == "first.0.factor");

  CHECK_ERROR(model->first.get(), "Module: the child is not of the type asked for; it may have been replaced");
  CHECK_ERROR(model->set_submodule("first", nn::MultiheadAttention(2, 1)),
              R"(set_submodule: the new module cannot be used in the way that "first" is)");
  CHECK_ERROR(model->get_submodule("steps.2"), R"(get_submodule: there is no child "2" on the path "steps.2")");
}

TEST_CASE("a compiled module follows train and eval, and frozen parameters") {
  nn::Sequential model(Scale(2), nn::Dropout(1));
  const auto compiled = hg::compile(model);
  for (const bool training : {true, false, true, false}) {
    model.train(training);
    CHECK(compiled(hg::ones({})).item<int>() == (training ? 0 : 2));
  }
  CHECK(compiled.compile_count() == 2);
  CHECK_THAT(compiled.explain(), ContainsSubstring("the training mode of a module changed from 1 to 0"));
  model.requires_grad_(false);
  CHECK_FALSE(compiled(hg::ones({})).requires_grad());
}

TEST_CASE("parameters go into and come out of compiled functions as tensors do") {
  Scale two(2);
  Scale three(3);
  const auto compiled = hg::compile(two, {.fullgraph = true});
  compiled(three.factor).backward();
  CHECK(values(two.factor.grad()) == Values{3});
  CHECK(values(three.factor.grad()) == Values{2});
  CHECK(values(compiled(two.factor)) == Values{4});

  const auto pick =
      hg::compile([&](const auto& factors) { return std::tuple(factors[1], two.factor); }, {.fullgraph = true});
  for (const Scale* second : {&three, &three, &two}) {
    auto [given, captured] = pick(std::vector{Scale(7).factor, second->factor});
    CHECK(given.is_same(second->factor));
    CHECK(captured.is_same(two.factor));
    captured = hg::zeros({});
  }
  CHECK(values(two.parameters()[0]) == Values{2});
}

TEST_CASE("a layer's error names the line that called it") {
  nn::Sequential model(nn::Linear(3, 2));
  CHECK_ERROR(model(hg::ones({4, 5})), "linear: cannot multiply f32[4, 5] by f32[2, 3]: inner sizes 5 and 3 differ");
  CHECK_ERROR(nn::MultiheadAttention(10, 3), "MultiheadAttention: cannot split the width 10 among 3 heads");

  const Tensor x = hg::ones({4, 5});
  const std::string message = "linear: cannot multiply f32[4, 5] by f32[2, 3]: inner sizes 5 and 3 differ";
  CHECK_ERROR(hg::checkpoint(model, x), message);
  CHECK_ERROR(hg::offload(model.append(nn::Linear(3, 2)), x), message);
  CHECK_ERROR(hg::export_program(model, {x}), message);
  CHECK_ERROR(hg::compile(model)(x), message);

  nn::TransformerEncoderLayer encoder(4, 2, {.dim_feedforward = 4});
  CHECK_THAT(error_of([&] { hg::checkpoint(encoder, x); }), ContainsSubstring(this_line()));
  const nn::EncoderArguments causal = {.is_causal = true};
  CHECK_THAT(error_of([&] { hg::checkpoint(encoder, x, causal); }), ContainsSubstring(this_line()));
}

TEST_CASE("a batch norm refuses an input of another rank, whose channels lie elsewhere") {
  CHECK_ERROR(nn::BatchNorm2d(3)(hg::ones({3, 3, 3})), "batch_norm: BatchNorm2d needs 4 dimensions, not f32[3, 3, 3]");
  CHECK_ERROR(nn::BatchNorm1d(3)(hg::ones({3})), "batch_norm: BatchNorm1d needs 2 or 3 dimensions, not f32[3]");
}

TEST_CASE("a module's gradients are dropped, or filled with zeros") {
  Scale scale(2);
  scale(hg::ones({3})).sum().backward();
  const Tensor grad = scale.factor.grad();
  scale.zero_grad(false);
  CHECK(values(grad) == Values{0});
  CHECK(scale.factor.grad().is_alias_of(grad));
  scale.zero_grad();
  CHECK(!scale.factor.grad().defined());
}
