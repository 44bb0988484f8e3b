// Layers on [batch, channels, sizes...], with PyTorch's parameter names and initialisation.
#pragma once

#include <hagane/layer.h>

namespace hagane {
namespace nn {

struct ConvOptions {
  Dims stride = 1;
  Dims padding = 0;
  Dims dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  DType dtype = DType::Float32;
};

struct ConvTransposeOptions {
  Dims stride = 1;
  Dims padding = 0;
  Dims output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Dims dilation = 1;
  DType dtype = DType::Float32;
};

struct MaxPoolOptions {
  /// If empty, the kernel's size.
  Dims stride = {};
  Dims padding = 0;
  Dims dilation = 1;
  bool ceil_mode = false;
};

struct AvgPoolOptions {
  /// If empty, the kernel's size.
  Dims stride = {};
  Dims padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
  DType dtype = DType::Float32;
};

}  // namespace nn

namespace detail {

// The options say which kind of convolution or pool it is.

template <int kRank, class Options>
class ConvLayer : public nn::Layer {
 public:
  ConvLayer(int64_t in_channels, int64_t out_channels, const Dims& kernel_size, Options options = {},
            Location where = Location::current());

  const Options& options() const { return options_; }

  nn::Parameter weight;
  nn::Parameter bias;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Options options_;
};

template <int kRank, class Options>
class PoolLayer : public nn::Layer {
 public:
  explicit PoolLayer(Dims kernel_size, Options options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Dims kernel_size_;
  Options options_;
};

template <int kRank, bool kMaximum>
class AdaptivePoolLayer : public nn::Layer {
 public:
  explicit AdaptivePoolLayer(Dims output_size) : output_size_(std::move(output_size)) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Dims output_size_;
};

class BatchNormBase : public nn::Layer {
 public:
  const nn::BatchNormOptions& options() const { return options_; }

  nn::Parameter weight;
  nn::Parameter bias;
  nn::Buffer running_mean;
  nn::Buffer running_var;
  nn::Buffer num_batches_tracked;

 protected:
  BatchNormBase(int rank, int64_t num_features, const nn::BatchNormOptions& options, Location where);
  Tensor forward(const Tensor& input) override;

 private:
  int rank_;
  nn::BatchNormOptions options_;
};

template <int kRank>
class BatchNormLayer : public BatchNormBase {
 public:
  explicit BatchNormLayer(int64_t num_features, const nn::BatchNormOptions& options = {},
                          Location where = Location::current())
      : BatchNormBase(kRank, num_features, options, where) {}
};

}  // namespace detail

namespace nn {

using Conv1d = detail::ConvLayer<1, ConvOptions>;
using Conv2d = detail::ConvLayer<2, ConvOptions>;
using Conv3d = detail::ConvLayer<3, ConvOptions>;

using ConvTranspose1d = detail::ConvLayer<1, ConvTransposeOptions>;
using ConvTranspose2d = detail::ConvLayer<2, ConvTransposeOptions>;
using ConvTranspose3d = detail::ConvLayer<3, ConvTransposeOptions>;

using MaxPool1d = detail::PoolLayer<1, MaxPoolOptions>;
using MaxPool2d = detail::PoolLayer<2, MaxPoolOptions>;
using MaxPool3d = detail::PoolLayer<3, MaxPoolOptions>;

using AvgPool1d = detail::PoolLayer<1, AvgPoolOptions>;
using AvgPool2d = detail::PoolLayer<2, AvgPoolOptions>;
using AvgPool3d = detail::PoolLayer<3, AvgPoolOptions>;

using AdaptiveMaxPool1d = detail::AdaptivePoolLayer<1, true>;
using AdaptiveMaxPool2d = detail::AdaptivePoolLayer<2, true>;
using AdaptiveMaxPool3d = detail::AdaptivePoolLayer<3, true>;

using AdaptiveAvgPool1d = detail::AdaptivePoolLayer<1, false>;
using AdaptiveAvgPool2d = detail::AdaptivePoolLayer<2, false>;
using AdaptiveAvgPool3d = detail::AdaptivePoolLayer<3, false>;

using BatchNorm1d = detail::BatchNormLayer<1>;
using BatchNorm2d = detail::BatchNormLayer<2>;
using BatchNorm3d = detail::BatchNormLayer<3>;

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
  Sizes size = {};
  std::vector<double> scale_factor = {};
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

}  // namespace nn
}  // namespace hagane
