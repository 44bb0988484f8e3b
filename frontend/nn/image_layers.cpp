#include <hagane/image_layers.h>
#include <hagane/image_ops.h>
#include <hagane/ops.h>

#include <array>
#include <cmath>

#include "frontend/dispatch.h"

namespace hagane {
namespace detail {

template <int kRank, class Options>
ConvLayer<kRank, Options>::ConvLayer(int64_t in_channels, int64_t out_channels, const Dims& kernel_size,
                                     Options options, Location where)
    : options_(std::move(options)) {
  constexpr bool kTransposed = std::same_as<Options, nn::ConvTransposeOptions>;
  const OpScope scope(kTransposed ? "ConvTranspose" : "Conv", where);
  const int64_t groups = options_.groups;
  if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail("cannot divide {} and {} channels into {} groups", in_channels, out_channels, groups);
  }
  if (kernel_size.size() != 1 && kernel_size.size() != kRank) {
    fail("kernel_size takes 1 or {} numbers, not {}", kRank, kernel_size.size());
  }
  Sizes shape = kTransposed ? Sizes{in_channels, out_channels / groups} : Sizes{out_channels, in_channels / groups};
  for (int axis = 0; axis < kRank; ++axis) shape.emplace_back(kernel_size[axis % kernel_size.size()]);

  const Tensor filters = zeros(shape, options_.dtype);
  const int64_t count = filters.numel();
  const double bound = count > 0 ? 1 / std::sqrt(count / static_cast<int64_t>(shape[0])) : 0;
  weight = register_parameter("weight", filters.uniform_(-bound, bound));
  bias = register_parameter("bias",
                            options_.bias ? zeros({out_channels}, options_.dtype).uniform_(-bound, bound) : Tensor());
}

template <int kRank, class Options>
Tensor ConvLayer<kRank, Options>::forward(const Tensor& input) {
  const Options& o = options_;
  if constexpr (std::same_as<Options, nn::ConvTransposeOptions>) {
    constexpr auto kOp = std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}[kRank - 1];
    return kOp(input, weight, bias, o.stride, o.padding, o.output_padding, o.groups, o.dilation, call_site());
  } else {
    constexpr auto kOp = std::array{conv1d, conv2d, conv3d}[kRank - 1];
    return kOp(input, weight, bias, o.stride, o.padding, o.dilation, o.groups, call_site());
  }
}

template <int kRank, class Options>
Tensor PoolLayer<kRank, Options>::forward(const Tensor& input) {
  const Options& o = options_;
  if constexpr (std::same_as<Options, nn::MaxPoolOptions>) {
    constexpr auto kOp = std::array{max_pool1d, max_pool2d, max_pool3d}[kRank - 1];
    return kOp(input, kernel_size_, o.stride, o.padding, o.dilation, o.ceil_mode, call_site());
  } else {
    constexpr auto kOp = std::array{avg_pool1d, avg_pool2d, avg_pool3d}[kRank - 1];
    return kOp(input, kernel_size_, o.stride, o.padding, o.ceil_mode, o.count_include_pad, call_site());
  }
}

template <int kRank, bool kMaximum>
Tensor AdaptivePoolLayer<kRank, kMaximum>::forward(const Tensor& input) {
  constexpr auto kOps = kMaximum ? std::array{adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d}
                                 : std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d};
  return kOps[kRank - 1](input, output_size_, call_site());
}

#define HAGANE_INSTANTIATE(rank)                            \
  template class ConvLayer<rank, nn::ConvOptions>;          \
  template class ConvLayer<rank, nn::ConvTransposeOptions>; \
  template class PoolLayer<rank, nn::MaxPoolOptions>;       \
  template class PoolLayer<rank, nn::AvgPoolOptions>;       \
  template class AdaptivePoolLayer<rank, true>;             \
  template class AdaptivePoolLayer<rank, false>;
HAGANE_INSTANTIATE(1)
HAGANE_INSTANTIATE(2)
HAGANE_INSTANTIATE(3)
#undef HAGANE_INSTANTIATE

BatchNormBase::BatchNormBase(int rank, int64_t num_features, const nn::BatchNormOptions& options, Location where)
    : rank_(rank), options_(options) {
  const OpScope scope("BatchNorm", where);
  const auto filled = [&](bool wanted, double value) {
    return wanted ? full({num_features}, value, options.dtype) : Tensor();
  };
  const bool tracks = options.track_running_stats;
  weight = register_parameter("weight", filled(options.affine, 1));
  bias = register_parameter("bias", filled(options.affine, 0));
  running_mean = register_buffer("running_mean", filled(tracks, 0));
  running_var = register_buffer("running_var", filled(tracks, 1));
  num_batches_tracked = register_buffer("num_batches_tracked", tracks ? zeros({}, DType::Int64) : Tensor());
}

Tensor BatchNormBase::forward(const Tensor& input) {
  {
    // Convolutions also take an image without a batch, whose rows would pass for channels here.
    const OpScope scope("batch_norm", call_site());
    if (input.dim() != rank_ + 2 && (rank_ != 1 || input.dim() != 2))
      fail("BatchNorm{}d needs {}{} dimensions, not {}", rank_, rank_ == 1 ? "2 or " : "", rank_ + 2, describe(input));
  }
  const bool tracks = options_.track_running_stats;
  const bool training = !tracks || is_training();
  Tensor result = batch_norm(input, running_mean, running_var, weight, bias, training, options_.momentum, options_.eps,
                             call_site());
  if (tracks && training) num_batches_tracked.add_(1, call_site());
  return result;
}

}  // namespace detail

namespace nn {

using detail::fail;
using detail::OpScope;

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options, Location where)
    : num_groups_(num_groups), eps_(options.eps) {
  const OpScope scope("GroupNorm", where);
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail("cannot divide {} channels into {} groups", num_channels, num_groups);
  }
  weight = register_parameter("weight", options.affine ? ones({num_channels}, options.dtype) : Tensor());
  bias = register_parameter("bias", options.affine ? zeros({num_channels}, options.dtype) : Tensor());
}

Tensor GroupNorm::forward(const Tensor& input) {
  return group_norm(input, num_groups_, weight, bias, eps_, call_site());
}

Tensor Upsample::forward(const Tensor& input) {
  return interpolate(input, options_.size, options_.scale_factor, options_.mode, options_.align_corners, call_site());
}

}  // namespace nn
}  // namespace hagane
