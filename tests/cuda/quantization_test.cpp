// Quantised models on a GPU, held against the CPU.

#include "tests/frontend/quantized_models.h"

TEST_CASE("a model is calibrated and converted on a GPU as it is on the CPU") {
  const auto converted_on = [](hg::Device device) {
    hg::nn::Sequential model = small_convnet();
    const Tensor x = hg::randn({6, 3, 8, 8}).to(device);
    model.to(device);
    hg::quantization::prepare(model, {"10"});
    model(x);
    hg::quantization::convert(model);
    hg::quantization::quantize_weights(model);
    const Tensor result = hg::compile(model, {.fullgraph = true})(x);
    CHECK(result.device() == device);
    return result.cpu();
  };
  CHECK(relative_error(converted_on("cuda"), converted_on("cpu")) < 2e-3);
}
