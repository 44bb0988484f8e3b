// autocast and GradScaler. test_parity.py holds their values against PyTorch's.

#include <thread>

#include "tests/frontend/scaled_training.h"

TEST_CASE("autocast on the CPU narrows products, widens losses and leaves the rest") {
  const Tensor x = counting({2, 2, 2, 2});
  const Tensor low = x.to(DType::BFloat16);
  const auto mixed = hg::autocast("cpu");
  for (const Tensor& y : {hg::matmul(x, low), hg::conv2d(x, x), hg::softmax(low, 1), hg::exp(low), low.sum(),
                          hg::layer_norm(low, {2}, x[0][0][0]), hg::max_pool2d(low, 2), hg::pad(low, {1, 1})})
    CHECK(y.dtype() == DType::BFloat16);
  for (const Tensor& y : {hg::mse_loss(low, low), low.prod(), hg::max_pool3d(low, 2), hg::relu(x),
                          hg::pad(low[0], {1, 1}, "reflect"), hg::index_copy(low, 0, hg::arange(2), x)})
    CHECK(y.dtype() == DType::Float32);
  CHECK(hg::matmul(x.to(DType::Float64), x.to(DType::Float64)).dtype() == DType::Float64);
  CHECK(hg::matmul(x.to(DType::Int64), x.to(DType::Int64)).dtype() == DType::Int64);
}

TEST_CASE("autocast nests, and belongs to one thread and one type of device") {
  const Tensor x = counting({2, 2});
  const auto product = [&] { return hg::mm(x, x).dtype(); };
  {
    const auto elsewhere = hg::autocast("cuda");
    CHECK(hg::get_autocast_dtype("cuda") == DType::Float16);
    CHECK(hg::is_autocast_enabled("cuda"));
    CHECK(!hg::is_autocast_enabled("cpu"));
    CHECK(product() == DType::Float32);
    const auto outer = hg::autocast("cpu", DType::Float16);
    {
      const auto inner = hg::autocast("cpu", {}, false);
      CHECK(product() == DType::Float32);
    }
    const auto again = hg::autocast("cpu");
    CHECK(product() == DType::Float16);
    DType on_thread = DType::Bool;
    std::thread([&] { on_thread = product(); }).join();
    CHECK(on_thread == DType::Float32);
  }
  CHECK(product() == DType::Float32);
  CHECK_ERROR(auto guard = hg::autocast("cpu", DType::Int8), "autocast: the dtype must be bf16 or f16, not i8");
}

TEST_CASE("a compiled function follows autocast, whose casts take no kernels") {
  hg::nn::Sequential model(hg::nn::Linear(64, 96), hg::nn::ReLU(), hg::nn::Linear(96, 32));
  const auto compiled = hg::compile(model, {.fullgraph = true});
  const Tensor x = hg::randn({48, 64});
  const hg::NoGradGuard no_grad;
  CHECK(compiled(x).dtype() == DType::Float32);
  const auto mixed = hg::autocast("cpu");
  CHECK(compiled(x).dtype() == DType::BFloat16);
  CHECK(values(compiled(x)) == values(model(x)));
  const std::string report = compiled.explain();
  CAPTURE(report);
  CHECK(report.find(" 2 kernels", report.find("trace 1")) != std::string::npos);
  CHECK(report.find("recompiled because autocast is bf16 on the CPU") != std::string::npos);
}

TEST_CASE("an overflowing step is skipped and the scale halved") {
  check_overflow_is_skipped(GENERATE(false, true), {});
}

TEST_CASE("a scaler steps each optimizer by its own gradients, across compiled functions") {
  const Tensor a = hg::ones({2}).requires_grad_();
  const Tensor b = hg::ones({2}).requires_grad_();
  hg::optim::SGD first({a}, {.lr = 0.5});
  hg::optim::SGD second({b}, {.lr = 0.5});
  hg::GradScaler scaler;
  const auto unscale = hg::compile([&] { scaler.unscale_(second); }, {.fullgraph = true});
  for (const double scale : {32768, 16384}) {
    first.zero_grad();
    second.zero_grad();
    scaler.scale((a + b * 1e38).sum()).backward();
    unscale();
    scaler.step(first);
    scaler.step(second);
    scaler.update();
    CHECK(scaler.get_scale() == scale);
  }
  CHECK(values(a) == Values{0, 0});
  CHECK(values(b) == Values{1, 1});
  scaler.update(3.0);
  CHECK(scaler.get_scale() == 3);
}

TEST_CASE("a scaler refuses calls out of turn, and does nothing unless it is enabled") {
  const Tensor w = hg::ones({2}).requires_grad_();
  hg::optim::SGD optimizer({w}, {.lr = 1});
  hg::GradScaler scaler;
  CHECK_ERROR(scaler.update(), "update: there has been no step() or unscale_() since the last update()");
  CHECK_ERROR(scaler.step(optimizer), "step: none of the optimizer's parameters has a gradient");
  scaler.scale(w.sum()).backward();
  scaler.step(optimizer);
  CHECK_ERROR(scaler.step(optimizer), "step: this optimizer has been stepped since the last update()");
  CHECK_ERROR(scaler.unscale_(optimizer),
              "unscale_: this optimizer's gradients have been unscaled since the last update()");
  CHECK_ERROR(hg::GradScaler("cpu", {.growth_factor = 1}), "GradScaler: growth_factor must be above 1, not 1");

  hg::GradScaler disabled("cpu", {.enabled = false});
  optimizer.zero_grad();
  disabled.scale(w.sum()).backward();
  disabled.step(optimizer);
  disabled.update();
  CHECK(values(w) == Values{-1, -1});
}

TEST_CASE("the step after one that throws is unscaled as usual") {
  const bool compiled = GENERATE(false, true);
  const Tensor w = hg::zeros({1, 2}).requires_grad_();
  hg::optim::SGD optimizer({w}, {.lr = 1});
  hg::GradScaler scaler;
  std::function<void(Tensor)> step = [&](Tensor label) {
    optimizer.zero_grad();
    scaler.scale(hg::cross_entropy(w, label)).backward();
    scaler.step(optimizer);
    scaler.update();
  };
  if (compiled) step = hg::compile(step, {.fullgraph = true});
  CHECK_THROWS(step(hg::arange(1) + 7));
  step(hg::arange(1));
  CHECK(close(w, hg::tensor({0.5F, -0.5F}).unsqueeze(0)));
}

TEST_CASE("hooks and derivatives run without autocast, compiled or not") {
  const bool compiled = GENERATE(false, true);
  const Tensor x = hg::ones({1, 1}).requires_grad_();
  std::function<Tensor(Tensor)> function = [](Tensor y) {
    const Tensor doubled = y * 2;
    doubled.register_hook([](const Tensor& grad) { return hg::mm(grad, hg::full({1, 1}, 257.0)).to(DType::Float32); });
    return doubled.sum();
  };
  if (compiled) function = hg::compile(function, {.fullgraph = true});
  const auto mixed = hg::autocast("cpu");
  function(x).backward();
  CHECK(values(x.grad()) == Values{514});  // bfloat16 has no 257
}
