// Calibration, quantisation-aware training and conversion. test_parity.py holds fake quantisation against PyTorch.

#include "tests/frontend/quantized_models.h"
#include "tests/support/temporary_folder.h"

namespace {

namespace nn = hg::nn;
namespace quantization = hg::quantization;

struct Residual : nn::Layer {
  nn::Child<nn::Conv2d> conv = register_module("conv", nn::Conv2d(4, 4, 3, {.padding = 2, .dilation = 2}));
  nn::Child<nn::BatchNorm2d> norm = register_module("norm", nn::BatchNorm2d(4));
  nn::Child<nn::Linear> head = register_module("head", nn::Linear(6, 2));

  Tensor forward(const Tensor& x) override { return head(x + norm(conv(x))); }
};

struct Doubled : nn::Linear {
  using Linear::Linear;
  Tensor forward(const Tensor& x) override { return Linear::forward(x) * 2; }
};

DType dtype_of(const nn::Module& model, const std::string& name) { return model.state_dict().at(name).dtype(); }

}  // namespace

TEST_CASE("observers follow the range, and map it to bytes with 0 among them") {
  quantization::MinMaxObserver extremes;
  quantization::MovingAverageMinMaxObserver average(0.25);
  const auto observe = hg::compile([&](const Tensor& x) { return average(extremes(x)); }, {.fullgraph = true});
  observe(hg::tensor({1.0, 2.0}));
  CHECK(std::get<0>(extremes.calculate_qparams()).item<double>() == Approx(2.0 / 255));
  observe(hg::tensor({-3.0, 1.0}));
  extremes(hg::zeros({0}));
  CHECK(values(hg::stack({extremes.min_val, extremes.max_val, average.min_val, average.max_val})) ==
        Values{-3, 2, 0, 1.75});
  const auto [scale, zero_point] = extremes.calculate_qparams();
  CHECK(scale.item<double>() == Approx(5.0 / 255));
  CHECK(zero_point.item<int>() == 153);
}

TEST_CASE("a calibrated model keeps its answers in 8 bits, compiled or not, and can be loaded again") {
  nn::Sequential model = small_convnet();
  const Tensor x = hg::randn({12, 3, 8, 8}) + 0.5;
  const Tensor expected = model(x);
  const auto compiled = hg::compile(model, {.fullgraph = true, .dynamic_dims = {{0, 0}}});
  quantization::prepare(model);
  CHECK(close(compiled(x), expected));
  quantization::convert(model);

  const Tensor found = model(x);
  CHECK(relative_error(found, expected) < 0.03);
  CHECK(relative_error(found, expected) > 0);
  CHECK_FALSE(found.requires_grad());
  CHECK(close(compiled(x), found));
  CHECK(close(compiled(x.slice(0, 0, 1)), found.slice(0, 0, 1)));
  CHECK(model.parameters().empty());
  for (const char* name : {"0.weight", "4.weight", "7.weight", "10.weight"})
    CHECK(dtype_of(model, name) == DType::Int8);

  nn::Sequential loaded = small_convnet();
  quantization::prepare(loaded);
  CHECK_THAT(error_of([&] { quantization::convert(loaded, hg::StateDict()); }), ContainsSubstring("missing keys"));
  quantization::convert(loaded, model.state_dict());
  CHECK(values(loaded(x)) == values(found));
}

TEST_CASE("training sees the rounding that conversion makes, and goes on through it") {
  const bool compiles = GENERATE(false, true);
  nn::Sequential model = small_convnet();
  const Tensor x = hg::randn({12, 3, 8, 8});
  const Tensor labels = hg::randint(5, {12});
  hg::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  model.train();
  quantization::prepare_qat(model);
  const auto step = [&] {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(model(x), labels);
    loss.backward();
    optimizer.step();
    return loss.detach();
  };
  const auto compiled = hg::compile(step, {.fullgraph = true});
  Values losses;
  for (int i = 0; i < 30; ++i) losses.push_back((compiles ? compiled() : step()).item<double>());
  CHECK(losses.back() < losses.front() / 3);
  CHECK(model.parameters().front().grad().abs().max().item<double>() > 0);

  model.eval();
  quantization::disable_observer(model);
  const Values range = values(model.state_dict().at("0.observer.max_val"));
  const Tensor rounded = model(x * 2);
  CHECK(values(model.state_dict().at("0.observer.max_val")) == range);
  quantization::convert(model);
  CHECK(relative_error(model(x * 2), rounded) < 1e-3);
}

TEST_CASE("a converted convolution gives what its rounded float one does, whatever its windows") {
  const auto [channels, width, options] = GENERATE(table<int64_t, int64_t, nn::ConvOptions>({
      {1, 3, {}},
      {3, 7, {.stride = 2, .padding = 3}},
      {2, 3, {.stride = {1, 3}, .padding = {0, 2}}},
      {5, 1, {.bias = false}},
      {1, 2, {.padding = 1, .dilation = 2}},
      {6, 3, {.padding = 1, .groups = 6}},
  }));
  CAPTURE(channels, width);
  hg::manual_seed(4);
  nn::Sequential model(nn::Conv2d(channels, 18, {2, width}, options));
  const Tensor x = hg::randn({3, channels, 9, 11});
  quantization::prepare_qat(model);
  const Tensor expected = model(x);
  quantization::disable_observer(model);
  const Tensor smaller = x.slice(0, 1).slice(3, 3);
  const Tensor expected_smaller = model(smaller);
  quantization::convert(model);
  CHECK(close(model(x), expected));
  const auto compiled = hg::compile(model, {.fullgraph = true, .dynamic_dims = {{0, 0}, {0, 3}}});
  CHECK(close(compiled(smaller), expected_smaller));
  CHECK(model(x.slice(0, 0, 0)).numel() == 0);
}

TEST_CASE("a model that was converted to version 1 gives the answers it gave then, and later versions are refused") {
  hg::StateDict stored = hg::load_safetensors("tests/frontend/quantized_version1.safetensors");
  const Tensor input = stored.extract("input").mapped();
  const Tensor output = stored.extract("output").mapped();
  nn::Sequential model = small_convnet();
  quantization::prepare(model);
  stored.at("4.version").fill_(2);
  CHECK_ERROR(quantization::convert(model, stored),
              R"(convert: "4" was saved in version 2, but this build reads version 1)");
  stored.at("4.version").fill_(1);
  quantization::convert(model, stored);
  CHECK(close(model(input), output));
}

TEST_CASE("a transformer's layers are quantised where they stand") {
  hg::manual_seed(5);
  nn::TransformerEncoderLayer layer(16, 2, {.dim_feedforward = 32});
  layer.eval();
  const Tensor x = hg::randn({5, 3, 16});
  const Tensor expected = layer(x);
  quantization::prepare(layer);
  layer(x);
  quantization::convert(layer);
  CHECK(relative_error(layer(x), expected) < 0.02);
  CHECK(dtype_of(layer, "self_attn.out_proj.weight") == DType::Int8);
}

TEST_CASE("the layers of any module are quantised, and fuse_modules lets a batch norm be folded") {
  hg::manual_seed(2);
  Residual model;
  const Tensor x = hg::rand({3, 4, 5, 6}) - 0.8;  // so that padding with the byte 0 would be far off
  model.norm->running_var.fill_(0.1);
  model.eval();
  const Tensor expected = model(x);
  quantization::fuse_modules(model, {{"conv", "norm"}});
  quantization::prepare(model, {"head"});
  model(x);
  quantization::convert(model);
  CHECK(relative_error(model(x), expected) < 0.02);
  CHECK(relative_error(model(x[1]), expected[1]) < 0.02);
  CHECK(dtype_of(model, "conv.0.weight") == DType::Int8);
  CHECK(dtype_of(model, "head.weight") == DType::Float32);
  CHECK(model.parameters().size() == 2);
}

TEST_CASE("weights alone are rounded to the nearest step of their row") {
  const Tensor weight = hg::tensor<float>({127.5F, -63.4F, 0.6F, 0, 0, 0, -2.55F, 1.0F, 0.011F}, {3, 3});
  const auto [levels, scales] = quantization::quantize_weight(weight);
  CHECK(values(levels.flatten().slice(0, 0, 6)) == Values{127, -63, 1, 0, 0, 0});
  CHECK(values(levels[2].slice(0, 1)) == Values{50, 1});
  CHECK(close(scales, hg::tensor({1.0, 0.0, 0.02})));

  hg::manual_seed(3);
  nn::Sequential model(nn::Linear(40, 24), nn::GELU(), Doubled(24, 24), nn::Linear(24, 8, {.bias = false}));
  const Tensor x = hg::randn({2, 7, 40});
  const Tensor expected = model(x);
  quantization::quantize_weights(model);
  CHECK(relative_error(model(x), expected) < 0.01);
  CHECK(relative_error(hg::compile(model)(x[0][0]), expected[0][0]) < 0.02);
  CHECK(dtype_of(model, "0.weight") == DType::Int8);
  CHECK(dtype_of(model, "2.weight") == DType::Float32);
}

TEST_CASE("weights that were quantised in version 1 mean what they meant, and later versions are refused") {
  nn::Sequential model(nn::Linear(2, 2));
  quantization::quantize_weights(model);
  hg::StateDict stored = {{"0.weight", hg::arange(1, 5).reshape({2, 2}).to(DType::Int8)},
                          {"0.scale", hg::arange(1, 3) * 0.25},
                          {"0.bias", hg::ones({2})},
                          {"0.version", hg::full({}, 2).to(DType::Int32)}};
  CHECK_ERROR(model.load_state_dict(stored),
              R"(load_state_dict: "0" was saved in version 2, but this build reads version 1)");
  stored.at("0.version").fill_(1);
  model.load_state_dict(stored);
  CHECK(model(hg::arange(1, 3) * 2.0).to_vector<float>() == std::vector<float>{3.5, 12});
}

TEST_CASE("a training state with a later version of a quantised layer is refused") {
  nn::Sequential model(nn::Linear(2, 2));
  quantization::quantize_weights(model);
  const hg::testing::TemporaryFolder folder;
  model.state_dict().at("0.version").fill_(2);
  hg::save_training_state({.model = &model}, folder / "state");
  CHECK_ERROR(hg::load_training_state({.model = &model}, folder / "state"),
              R"(load_training_state: "0" was saved in version 2, but this build reads version 1)");
}

TEST_CASE("what cannot be quantised is named, and the model stays as it was") {
  nn::Sequential model(nn::Linear(4, 4), nn::ReLU(), nn::Linear(4, 2));
  const Tensor x = hg::ones({3, 4});
  CHECK_ERROR(quantization::convert(model),
              "convert: the model has no prepared layer: call prepare or prepare_qat first");
  CHECK_ERROR(quantization::prepare(model, {"9"}), R"(prepare: there is no child "9" on the path "9")");
  CHECK_ERROR(quantization::fuse_modules(model, {{"0", "0"}}), R"(fuse_modules: "0" is named twice)");
  quantization::prepare(model);
  CHECK_THAT(error_of([&] { quantization::prepare(model); }), ContainsSubstring("no Linear or Conv2d is left"));
  CHECK_THAT(error_of([&] { quantization::convert(model); }), ContainsSubstring(R"("0" has seen no input)"));

  model(x);
  const Tensor weight = model.state_dict().at("2.weight");
  weight.fill_(NAN);
  CHECK_THAT(error_of([&] { quantization::convert(model); }), ContainsSubstring(R"("2" has a weight)"));
  CHECK(dtype_of(model, "0.weight") == DType::Float32);
  weight.fill_(1);
  model(x / 0);
  CHECK_THAT(error_of([&] { quantization::convert(model); }), ContainsSubstring("ranged from 1 to inf"));

  nn::Sequential wide(nn::Linear(70000, 1));
  wide.state_dict().at("0.weight").fill_(1);
  quantization::prepare(wide);
  wide(hg::ones({70000}));
  CHECK_THAT(error_of([&] { quantization::convert(wide); }), ContainsSubstring("could overflow 32 bits"));

  nn::Sequential doubles(nn::Linear(2, 2), nn::Linear(2, 2, {.dtype = DType::Float64}));
  CHECK_ERROR(quantization::prepare(doubles), R"(prepare: the weight of "1" must be float32, but is f64[2, 2])");
  CHECK(doubles.buffers().empty());
}

TEST_CASE("a prepared layer follows autocast") {
  nn::Sequential model(nn::Linear(4, 4), nn::ReLU(), nn::Linear(4, 2));
  const auto mixed = hg::autocast("cpu");
  const Tensor expected = model(counting({3, 4}));
  quantization::prepare(model, {"0"});
  CHECK(model(counting({3, 4})).dtype() == DType::BFloat16);
  CHECK(values(model(counting({3, 4}))) == values(expected));
}
