// Optimizers, and whole training steps as one program. The formulas are held against PyTorch's in test_parity.py.

#include "tests/frontend/checks.h"
#include "tests/frontend/tiny_training.h"

namespace nn = hg::nn;
namespace optim = hg::optim;

TEST_CASE("a whole step updates all weights in one launch, whatever their shapes") {
  const auto kernels = [](bool updates) {
    nn::Sequential model(nn::Linear(5, 9), nn::Linear(9, 20), nn::Linear(20, 3));
    optim::AdamW optimizer(model.parameters());
    const auto step = hg::compile([&](Tensor x) {
      optimizer.zero_grad();
      model(x).square().sum().backward();
      Tensor norm = optim::clip_grad_norm_(model.parameters(), 1.0);
      if (updates) optimizer.step();
      return norm;
    });
    step(hg::randn({16, 5}));
    const std::string text = step.explain();
    return std::stoi(text.substr(text.rfind(' ', text.rfind(" kernels") - 1)));
  };
  CHECK(kernels(true) <= kernels(false) + 1);  // for the count of steps; the gradients' scaling makes way
}

TEST_CASE("a model trains alike uncompiled, compiled, and as one compiled step") {
  const Run lazy = train(Compiling::Nothing);
  CHECK(values(lazy.losses).back() < values(lazy.losses).front() / 2);
  CHECK(lazy.late_compiles == 0);
  for (const Compiling compiling : {Compiling::Model, Compiling::WholeStep}) {
    const Run run = train(compiling);
    CHECK(close(run.losses, lazy.losses, 1e-3));
    CHECK(close(run.weights, lazy.weights, 1e-3));
    CHECK(run.late_compiles == 0);
  }
}

TEST_CASE("a compiled step leaves gradients, and accumulates into them") {
  const Tensor w = hg::ones({2}).requires_grad_();
  optim::SGD optimizer({w}, {.lr = 1});
  const auto accumulate = hg::compile([&](Tensor x) { (w * x).sum().backward(); }, {.fullgraph = true});
  const auto update = hg::compile([&](hg::Scalar lr) {
    optimizer.set_lr(lr);
    optimizer.step();
    optimizer.zero_grad();
  });
  for (const double lr : {1.0, 0.5}) {
    for (int i = 0; i < 3; ++i) accumulate(hg::tensor({1.0, 2.0}));
    CHECK(values(w.grad()) == Values{3, 6});
    update(lr);
    CHECK_FALSE(w.grad().defined());
  }
  CHECK(values(w) == Values{-3.5, -8});
  CHECK(optimizer.lr() == 0.5);
  CHECK(accumulate.compile_count() == 2);
  CHECK(update.compile_count() == 1);
}

TEST_CASE("a gradient that the caller keeps is not overwritten by the next step") {
  const Tensor w = hg::ones({2}).requires_grad_();
  const auto step = hg::compile([&](Tensor x) {
    w.set_grad({});
    (w * x).sum().backward();
  });
  step(hg::tensor({1.0, 2.0}));
  const Tensor kept = w.grad();
  step(hg::tensor({3.0, 4.0}));
  const Tensor pending = w.grad() * 2;
  step(hg::tensor({5.0, 6.0}));
  step(hg::tensor({7.0, 8.0}));
  CHECK(values(hg::cat({kept, pending, w.grad()})) == Values{1, 2, 6, 8, 7, 8});
}

TEST_CASE("a bad label leaves the weights and the optimizer as they were") {
  nn::Linear model(2, 3);
  optim::Adam optimizer(model.parameters());
  const auto step = [&](Tensor labels) {
    optimizer.zero_grad();
    hg::cross_entropy(model(counting({2, 2})), labels).backward();
    optimizer.step();
  };
  const auto compiled = hg::compile(step);
  const bool compiles = GENERATE(false, true);
  const auto run = [&](const Tensor& labels) { compiles ? compiled(labels) : step(labels); };
  const auto snapshot = [&] {
    std::vector<Values> all;
    for (const hg::StateDict& state : {model.state_dict(), optimizer.state_dict()}) {
      for (const auto& [name, tensor] : state) all.push_back(values(tensor));
    }
    return all;
  };
  run(hg::tensor({0, 1}));
  const std::vector<Values> before = snapshot();
  CHECK_THAT(error_of([&] { run(hg::tensor({0, 7})); }),
             ContainsSubstring("cross_entropy: index 7 is out of range for size 3 (training_test.cpp:"));
  CHECK(snapshot() == before);
  run(hg::tensor({0, 1}));
  CHECK(snapshot() != before);
}

TEST_CASE("training resumes from the optimizer's state") {
  const auto steps = [](const Tensor& w, optim::Optimizer& optimizer) {
    for (int i = 0; i < 2; ++i) {
      optimizer.zero_grad(false);
      w.pow(4).sum().backward();
      optimizer.step();
    }
  };
  const Tensor w = hg::tensor({1.0, -2.0}).requires_grad_();
  optim::Adam optimizer({w}, {.lr = 0.1});
  steps(w, optimizer);
  const Tensor copy = w.detach().clone().requires_grad_();
  optim::Adam resumed({copy});
  resumed.load_state_dict(optimizer.state_dict());
  steps(w, optimizer);
  steps(copy, resumed);
  CHECK(values(copy) == values(w));
}

TEST_CASE("groups have their own rates, and a parameter without a gradient stays") {
  const std::vector<Tensor> w = {hg::ones({}).requires_grad_(), hg::ones({}).requires_grad_(),
                                 hg::ones({}).requires_grad_()};
  optim::SGD optimizer({w[0], w[1]}, {.lr = 1, .weight_decay = 1});
  const auto drop_gradients = hg::compile([&] { optimizer.zero_grad(); });
  drop_gradients();
  optimizer.add_param_group({w[2]}, {.lr = 1});
  optimizer.set_lr(0.25, 1);
  (w[0] + w[2]).backward();
  optimizer.step();
  CHECK(values(hg::stack(w)) == Values{-1, 1, 0.75});
  optim::clip_grad_value_(w, 0.5);
  CHECK(w[2].grad().item<double>() == 0.5);
  drop_gradients();
  CHECK_FALSE(w[2].grad().defined());
  CHECK_ERROR(optimizer.set_lr(-1), "set_lr: the learning rate must be 0 or more, not -1");
  CHECK_ERROR(optimizer.add_param_group({w[0]}, {}), "add_param_group: parameter 0, f32[], is listed twice");
  CHECK_ERROR(optim::SGD({w[0] * 2}), "SGD: parameter 0, f32[], is not a leaf");
}
