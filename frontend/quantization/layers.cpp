#include "frontend/quantization/layers.h"

#include <hagane/autograd.h>
#include <hagane/image_ops.h>
#include <hagane/ops.h>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/quantization/rounding.h"

namespace hagane::detail {
namespace {

using quantization::MinMaxObserver;

bool is_trained(const Tensor& parameter) { return parameter.defined() && parameter.requires_grad(); }

/// `tensor` in float64, or `absent` if it is undefined.
Tensor precise(const Tensor& tensor, double absent = 0) {
  return tensor.defined() ? cast(tensor, DType::Float64) : scalar_tensor(absent, DType::Float64);
}

/// How many taps of zeros fill up the last group of four bytes in each row of filters [out, height, width, channels].
/// Kernels can then read the windows of a grey or a colour image where they lie.
int64_t spare_taps(const Tensor& filters, const nn::ConvOptions& options) {
  const int64_t channels = filters.size(3);
  const int64_t missing = -(static_cast<int64_t>(filters.size(2)) * channels) & 3;
  const bool is_dense =
      options.groups == 1 && std::ranges::all_of(options.dilation, [](int64_t it) { return it == 1; });
  return is_dense && missing % channels == 0 ? missing / channels : 0;
}

}  // namespace

PreparedLayer::PreparedLayer(const FloatLayer& layer, std::shared_ptr<BatchNormBase> norm, bool rounds)
    : windows(layer.windows), rounds_(rounds) {
  const auto watcher =
      rounds ? std::make_shared<quantization::MovingAverageMinMaxObserver>() : std::make_shared<MinMaxObserver>();
  watcher->to(layer.weight.device());
  weight = register_parameter("weight", layer.weight, is_trained(layer.weight));
  bias = register_parameter("bias", layer.bias, is_trained(layer.bias));
  observer = register_module("observer", watcher);
  train(layer.is_training);
  if (norm) this->norm = register_module("bn", std::move(norm));
}

// A batch norm only scales each channel, so the weights round alike whether or not it has been folded into them.
Tensor PreparedLayer::forward(const Tensor& input) {
  const Location site = call_site();
  Tensor x = observes.get() != 0 ? observer(input, site) : input;
  {
    const OpScope scope(windows ? "conv2d" : "linear", site);
    const LayerScope layer;
    if (norm && !windows && x.dim() != 2)
      fail("the batch norm after it can be folded only for a matrix, not {}: exclude one of the two", describe(x));
    if (rounds_) {
      const auto [scale, zero_point] = observer->calculate_qparams();
      x = fake_quantize_per_tensor_affine(x, scale, zero_point, 0, 255);
    }
    const Tensor w = rounds_ ? fake_quantize_weight(weight) : Tensor(weight);
    x = windows ? conv2d(x, w, bias, windows->stride, windows->padding, windows->dilation, windows->groups)
                : linear(x, w, bias);
  }
  return norm ? (*norm)(x, site) : x;
}

IntegerLayer::IntegerLayer(const PreparedLayer& prepared, bool takes_bytes, const PreparedLayer* reader)
    : VersionedState{1}, windows_(prepared.windows), takes_bytes_(takes_bytes), gives_bytes_(reader != nullptr) {
  const NoGradGuard no_grad;
  const auto [input_scale, zero_point] = prepared.observer->calculate_qparams();
  const auto [levels, weight_scales] = quantization::quantize_weight(prepared.weight);
  Tensor scale = precise(input_scale) * precise(weight_scales);
  Tensor shift = precise(prepared.bias) - scale * precise(zero_point) * precise(levels.flatten(1).sum(1));
  const auto follow_with = [&](const Tensor& factor, const Tensor& term) {
    scale = scale * factor;
    shift = shift * factor + term;
  };
  if (prepared.norm) {
    const BatchNormBase& norm = **prepared.norm;
    const Tensor gain = rsqrt(precise(norm.running_var) + norm.options().eps) * precise(norm.weight, 1);
    follow_with(gain, precise(norm.bias) - precise(norm.running_mean) * gain);
  }
  if (reader != nullptr) {
    const auto [output_scale, output_zero_point] = reader->observer->calculate_qparams();
    follow_with(reciprocal(precise(output_scale)), precise(output_zero_point));
  }
  weight_ = register_buffer("weight", windows_ ? levels.permute({0, 2, 3, 1}).contiguous() : levels);
  scale_ = register_buffer("scale", cast(scale, DType::Float32));
  shift_ = register_buffer("shift", cast(shift, DType::Float32));
  input_inverse_scale_ = register_buffer("input_inverse_scale", reciprocal(input_scale));
  input_zero_point_ = register_buffer("input_zero_point", cast(zero_point, DType::Float32));
  register_buffer("version", scalar_tensor(version, DType::Int32).to(scale.device()));
  train(prepared.is_training());
}

std::optional<std::string> IntegerLayer::find_fault() const {
  if (!isfinite(scale_ + shift_).all().item<bool>()) return "has a weight, a bias or a statistic that is not finite";
  const auto greatest = 255 * cast(weight_, DType::Int32).abs().flatten(1).sum(1).max().item<int64_t>();
  if (greatest > std::numeric_limits<int32_t>::max()) return "has so many inputs that its sums could overflow 32 bits";
  return std::nullopt;
}

// The padding is the byte that stands for 0.
Tensor IntegerLayer::convolve(const Tensor& bytes) const {
  const nn::ConvOptions& options = *windows_;
  if (bytes.dim() == 3) return convolve(bytes.unsqueeze(0)).squeeze(0);
  if (bytes.dim() != 4) fail("the input must have 3 or 4 dimensions, but has {}", bytes.dim());
  if (options.padding.empty() || options.padding.size() > 2 || std::ranges::min(options.padding) < 0)
    fail("padding takes 1 or 2 numbers that are not negative");
  Tensor image = bytes.permute({0, 2, 3, 1});
  const int64_t top = options.padding.front();
  const int64_t left = options.padding.back();
  const int64_t spare = spare_taps(weight_, options);
  if (top + left + spare > 0) {
    const Sizes sizes = image.sizes();
    const Tensor bordered =
        empty({sizes[0], sizes[1] + 2 * top, sizes[2] + 2 * left + spare, sizes[3]}, image.options());
    bordered.copy_(input_zero_point_);
    bordered.narrow(1, top, sizes[1]).narrow(2, left, sizes[2]).copy_(image);
    image = bordered;
  }
  const auto operand = [](const Tensor& x) { return cast(x, DType::Int32).permute({0, 3, 1, 2}); };
  const Tensor filters = spare > 0 ? pad(weight_, {0, 0, 0, spare}) : Tensor(weight_);
  return conv2d(operand(image), operand(filters), {}, options.stride, 0, options.dilation, options.groups);
}

Tensor IntegerLayer::forward(const Tensor& input) {
  const OpScope scope(windows_ ? "quantized conv2d" : "quantized linear", call_site());
  if (!takes_bytes_) {
    require_floats(input);
  } else if (input.dtype() != DType::UInt8) {
    fail("takes the bytes that the layer before it in its Sequential gives, not {}", describe(input));
  }
  const Tensor bytes =
      takes_bytes_ ? input
                   : to_bytes(round(cast(input.detach(), DType::Float32) * input_inverse_scale_) + input_zero_point_);
  const Tensor sums = windows_ ? convolve(bytes) : linear(cast(bytes, DType::Int32), cast(weight_, DType::Int32));
  const int64_t after = windows_ ? 2 : 0;
  const Tensor y = cast(sums, DType::Float32) * before_ones(scale_, after) + before_ones(shift_, after);
  return gives_bytes_ ? to_bytes(y) : y;
}

WeightOnlyLinear::WeightOnlyLinear(const FloatLayer& layer) : VersionedState{1} {
  const auto [levels, scales] = quantization::quantize_weight(layer.weight);
  weight_ = register_buffer("weight", levels);
  scale_ = register_buffer("scale", scales);
  register_buffer("version", scalar_tensor(version, DType::Int32).to(scales.device()));
  bias_ = register_parameter("bias", layer.bias, is_trained(layer.bias));
  train(layer.is_training);
}

Tensor WeightOnlyLinear::forward(const Tensor& input) {
  return quantization::weight_only_linear(input, weight_, scale_, bias_, call_site());
}

}  // namespace hagane::detail
