// Running Linear and Conv2d layers in 8 bits, as in `torch.ao.quantization`. Activations become uint8 with one scale
// and zero point, and weights int8 with one scale for each output channel.
//
//   quantization::prepare(model);        // or prepare_qat, and then train
//   for (const Tensor& x : samples) model(x);
//   quantization::convert(model);
#pragma once

#include <hagane/layer.h>

namespace hagane {

/// Rounds to the nearest `(q - zero_point) * scale` with q in [quant_min, quant_max]. The gradient passes straight
/// through where nothing was clamped, and does not reach `scale`.
Tensor fake_quantize_per_tensor_affine(const Tensor& input, const Operand& scale, const Operand& zero_point,
                                       int64_t quant_min, int64_t quant_max, Location where = Location::current());
/// Likewise, with a scale and a zero point for each position along `axis`.
Tensor fake_quantize_per_channel_affine(const Tensor& input, const Tensor& scale, const Tensor& zero_point,
                                        int64_t axis, int64_t quant_min, int64_t quant_max,
                                        Location where = Location::current());

namespace quantization {

/// Passes its input on, and keeps the least and the greatest value so far.
class MinMaxObserver : public nn::Layer {
 public:
  explicit MinMaxObserver(Location where = Location::current());

  /// The float32 scale and the int32 zero point that map that range, widened to hold 0, to uint8.
  std::tuple<Tensor, Tensor> calculate_qparams(Location where = Location::current()) const;

  nn::Buffer min_val;
  nn::Buffer max_val;

 protected:
  Tensor forward(const Tensor& input) final;

 private:
  /// The range once a batch from `low` to `high` has been seen.
  virtual std::tuple<Tensor, Tensor> range_after(const Tensor& low, const Tensor& high) const;
};

/// Moves its range towards that of each batch.
class MovingAverageMinMaxObserver : public MinMaxObserver {
 public:
  explicit MovingAverageMinMaxObserver(double averaging_constant = 0.01, Location where = Location::current());

 private:
  std::tuple<Tensor, Tensor> range_after(const Tensor& low, const Tensor& high) const override;

  double averaging_constant_;
};

// These replace layers of `model` in place. If one throws, the model is as it was. Subclasses of Linear and Conv2d are
// left alone, and so is what lies at or below a dotted path in `exclude`.

/// Each group names layers that the model runs one after the other, such as {"conv1", "bn1"}. The first's place gets a
/// Sequential of them, and the others an Identity. Layers that are in a Sequential need none of this.
void fuse_modules(nn::Module& model, const std::vector<std::vector<std::string>>& modules_to_fuse,
                  Location where = Location::current());

/// For calibration: each Linear and Conv2d observes its input, and takes in the batch norm that follows it.
void prepare(nn::Module& model, const std::vector<std::string>& exclude = {}, Location where = Location::current());
/// For training: they also round their inputs and weights as `convert` will. The parameters stay the same tensors.
void prepare_qat(nn::Module& model, const std::vector<std::string>& exclude = {}, Location where = Location::current());

/// Whether a prepared model's observers go on following its inputs, as they do at first, in either mode.
void enable_observer(nn::Module& model);
void disable_observer(nn::Module& model);

/// Makes the prepared layers multiply 8-bit integers. They still take and give floats, and have no gradient.
void convert(nn::Module& model, Location where = Location::current());
/// Needs no calibration, since it takes all values from the `state_dict()` of such a model that was converted before.
void convert(nn::Module& model, const StateDict& converted, Location where = Location::current());

/// Keeps the weights of each Linear as int8, and multiplies in float32. It needs no preparation.
void quantize_weights(nn::Module& model, const std::vector<std::string>& exclude = {},
                      Location where = Location::current());

/// A contiguous int8 tensor, and for each position along its first dimension the float32 scale that restores `weight`.
std::tuple<Tensor, Tensor> quantize_weight(const Tensor& weight, Location where = Location::current());
/// `linear` with the results of `quantize_weight`.
Tensor weight_only_linear(const Tensor& input, const Tensor& weight, const Tensor& scale, const Tensor& bias = {},
                          Location where = Location::current());

}  // namespace quantization
}  // namespace hagane
