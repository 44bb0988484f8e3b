#include <hagane/image_layers.h>
#include <hagane/image_ops.h>
#include <hagane/ops.h>

#include <array>
#include <cmath>

#include "frontend/dispatch.h"

namespace hagane::nn {

using detail::fail;
using detail::OpScope;

template <int kRank, bool kTransposed>
Convolution<kRank, kTransposed>::Convolution(int64_t in_channels, int64_t out_channels, const Dims& kernel_size,
                                             ConvOptions options, Location where)
    : options_(std::move(options)) {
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

template <int kRank, bool kTransposed>
Tensor Convolution<kRank, kTransposed>::forward(const Tensor& input) {
  const ConvOptions& o = options_;
  if constexpr (kTransposed) {
    constexpr auto kOp = std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}[kRank - 1];
    return kOp(input, weight, bias, o.stride, o.padding, o.output_padding, o.groups, o.dilation, call_site());
  } else {
    constexpr auto kOp = std::array{conv1d, conv2d, conv3d}[kRank - 1];
    return kOp(input, weight, bias, o.stride, o.padding, o.dilation, o.groups, call_site());
  }
}

template <int kRank, bool kMaximum>
Tensor Pool<kRank, kMaximum>::forward(const Tensor& input) {
  const PoolOptions& o = options_;
  if constexpr (kMaximum) {
    constexpr auto kOp = std::array{max_pool1d, max_pool2d, max_pool3d}[kRank - 1];
    return kOp(input, kernel_size_, o.stride, o.padding, o.dilation, o.ceil_mode, call_site());
  } else {
    constexpr auto kOp = std::array{avg_pool1d, avg_pool2d, avg_pool3d}[kRank - 1];
    return kOp(input, kernel_size_, o.stride, o.padding, o.ceil_mode, o.count_include_pad, call_site());
  }
}

template <int kRank, bool kMaximum>
Tensor AdaptivePool<kRank, kMaximum>::forward(const Tensor& input) {
  constexpr auto kOps = kMaximum ? std::array{adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d}
                                 : std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d};
  return kOps[kRank - 1](input, output_size_, call_site());
}

#define HAGANE_INSTANTIATE(rank, flag)    \
  template class Convolution<rank, flag>; \
  template class Pool<rank, flag>;        \
  template class AdaptivePool<rank, flag>;
HAGANE_INSTANTIATE(1, false)
HAGANE_INSTANTIATE(2, false)
HAGANE_INSTANTIATE(3, false)
HAGANE_INSTANTIATE(1, true)
HAGANE_INSTANTIATE(2, true)
HAGANE_INSTANTIATE(3, true)
#undef HAGANE_INSTANTIATE

BatchNorm::BatchNorm(int64_t num_features, const BatchNormOptions& options, Location where) : options_(options) {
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

Tensor BatchNorm::forward(const Tensor& input) {
  const bool tracks = options_.track_running_stats;
  const bool training = !tracks || is_training();
  Tensor result = batch_norm(input, running_mean, running_var, weight, bias, training, options_.momentum, options_.eps,
                             call_site());
  if (tracks && training) num_batches_tracked.add_(1, call_site());
  return result;
}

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

}  // namespace hagane::nn
