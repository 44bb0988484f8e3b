// What stands in the place of a Linear or a Conv2d at each stage of quantisation. Constructors need an OpScope.
#pragma once

#include <hagane/image_layers.h>
#include <hagane/nn.h>
#include <hagane/quantization.h>

#include "frontend/nn/state.h"

namespace hagane::detail {

/// The options of a Conv2d, or nothing for a Linear.
using Windows = std::optional<nn::ConvOptions>;

struct FloatLayer {
  Tensor weight;
  Tensor bias;
  Windows windows;
  bool is_training;
};

/// The float layer and its batch norm, if it has one, behind an observer.
class PreparedLayer : public nn::Layer {
 public:
  PreparedLayer(const FloatLayer& layer, std::shared_ptr<BatchNormBase> norm, bool rounds);

  nn::Parameter weight;
  nn::Parameter bias;
  Windows windows;
  nn::Child<quantization::MinMaxObserver> observer;
  std::optional<nn::Child<BatchNormBase>> norm;
  Setting observes{"whether an observer is enabled", 1};

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  bool rounds_;
};

/// Sums products of uint8 and int8 in int32. One scale and one shift for each channel then do the work of the input's
/// and the weights' scales, the zero point, the bias and the batch norm.
class IntegerLayer : public nn::Layer, public VersionedState {
 public:
  /// With a `reader` it gives the bytes which that layer would make of its result. With `takes_bytes` it is one.
  IntegerLayer(const PreparedLayer& prepared, bool takes_bytes, const PreparedLayer* reader);

  /// Why it would not compute what the prepared layer did, if there is a reason. It reads values.
  std::optional<std::string> find_fault() const;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Tensor convolve(const Tensor& bytes) const;

  Windows windows_;
  bool takes_bytes_;
  bool gives_bytes_;
  nn::Buffer weight_;  // of filters, the channels come last
  nn::Buffer scale_;
  nn::Buffer shift_;
  nn::Buffer input_inverse_scale_;
  nn::Buffer input_zero_point_;
};

class WeightOnlyLinear : public nn::Layer, public VersionedState {
 public:
  explicit WeightOnlyLinear(const FloatLayer& layer);

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  nn::Buffer weight_;
  nn::Buffer scale_;
  nn::Parameter bias_;
};

}  // namespace hagane::detail
