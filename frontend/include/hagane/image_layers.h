// Layers on [batch, channels, sizes...], with PyTorch's parameter names and initialisation.
#pragma once

#include <hagane/layer.h>

namespace hagane::nn {

struct ConvOptions {
  Dims stride = 1;
  Dims padding = 0;
  /// Only for transposed convolutions.
  Dims output_padding = 0;
  Dims dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  DType dtype = DType::Float32;
};

template <int kRank, bool kTransposed>
class Convolution : public Layer {
 public:
  Convolution(int64_t in_channels, int64_t out_channels, const Dims& kernel_size, ConvOptions options = {},
              Location where = Location::current());

  const ConvOptions& options() const { return options_; }

  Parameter weight;
  Parameter bias;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  ConvOptions options_;
};
using Conv1d = Convolution<1, false>;
using Conv2d = Convolution<2, false>;
using Conv3d = Convolution<3, false>;
using ConvTranspose1d = Convolution<1, true>;
using ConvTranspose2d = Convolution<2, true>;
using ConvTranspose3d = Convolution<3, true>;

struct PoolOptions {
  /// If empty, the kernel's size.
  Dims stride;
  Dims padding = 0;
  /// Only for the maximum.
  Dims dilation = 1;
  bool ceil_mode = false;
  /// Only for the average.
  bool count_include_pad = true;
};

template <int kRank, bool kMaximum>
class Pool : public Layer {
 public:
  explicit Pool(Dims kernel_size, PoolOptions options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Dims kernel_size_;
  PoolOptions options_;
};
using MaxPool1d = Pool<1, true>;
using MaxPool2d = Pool<2, true>;
using MaxPool3d = Pool<3, true>;
using AvgPool1d = Pool<1, false>;
using AvgPool2d = Pool<2, false>;
using AvgPool3d = Pool<3, false>;

template <int kRank, bool kMaximum>
class AdaptivePool : public Layer {
 public:
  explicit AdaptivePool(Dims output_size) : output_size_(std::move(output_size)) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Dims output_size_;
};
using AdaptiveMaxPool1d = AdaptivePool<1, true>;
using AdaptiveMaxPool2d = AdaptivePool<2, true>;
using AdaptiveMaxPool3d = AdaptivePool<3, true>;
using AdaptiveAvgPool1d = AdaptivePool<1, false>;
using AdaptiveAvgPool2d = AdaptivePool<2, false>;
using AdaptiveAvgPool3d = AdaptivePool<3, false>;

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
  DType dtype = DType::Float32;
};

/// One class serves inputs of every rank.
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(int64_t num_features, const BatchNormOptions& options = {}, Location where = Location::current());

  const BatchNormOptions& options() const { return options_; }

  Parameter weight;
  Parameter bias;
  Buffer running_mean;
  Buffer running_var;
  Buffer num_batches_tracked;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  BatchNormOptions options_;
};
using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;
using BatchNorm3d = BatchNorm;

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  DType dtype = DType::Float32;
};

class GroupNorm : public Layer {
 public:
  GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options = {},
            Location where = Location::current());

  Parameter weight;
  Parameter bias;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  int64_t num_groups_;
  double eps_;
};

/// The arguments of `interpolate`.
struct UpsampleOptions {
  Sizes size;
  std::vector<double> scale_factor;
  std::string mode = "nearest";
  bool align_corners = false;
};

class Upsample : public Layer {
 public:
  explicit Upsample(UpsampleOptions options) : options_(std::move(options)) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  UpsampleOptions options_;
};

}  // namespace hagane::nn
