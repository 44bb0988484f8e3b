// Convolution and pooling.

#include <hagane/image_ops.h>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

/// An input of the op `name` with `rank` spatial dimensions, given a batch of one if it has none.
class Batch {
 public:
  Batch(std::string_view name, const Tensor& input, int64_t rank)
      : name_(name), rank_(rank), is_added_(input.dim() == rank + 1) {
    if (!is_added_ && input.dim() != rank + 2) {
      fail("the input must have {} or {} dimensions, but is {}", rank + 1, rank + 2, describe(input));
    }
    images_ = autocast_operand(name, is_added_ ? reshaped(input, joined({1}, shape_of(input))) : input);
  }

  ir::Axes for_each_axis(std::string_view setting, const Dims& values) const {
    if (values.size() == 1) return ir::Axes(rank_, values[0]);
    if (std::ssize(values) != rank_) fail("{} takes 1 or {} numbers, not {}", setting, rank_, values.size());
    return values;
  }

  ir::Expr size(int64_t axis) const { return shape_of(images_)[2 + axis]; }

  /// The first result of `op` on the images and on those of the parameters that are defined. Their sizes are guarded,
  /// since windows are unrolled and the groups must divide the channels.
  Tensor apply(Op op, const std::vector<Tensor>& parameters, const ir::Attributes& settings) const {
    std::vector<Tensor> operands = {images_};
    for (const Tensor& parameter : parameters) {
      if (!parameter.defined()) continue;
      for (const ir::Expr& size : shape_of(parameter)) same_size(size, size_hint(size));
      operands.push_back(autocast_operand(name_, parameter));
    }
    const Tensor result = record(op, operands, settings);
    guard_spatial_emptiness(images_);
    guard_spatial_emptiness(result);
    return is_added_ ? reshaped(result, subshape(shape_of(result), 1, result.dim())) : result;
  }

 private:
  std::string_view name_;
  int64_t rank_;
  bool is_added_;
  Tensor images_;
};

ir::Shape weight_shape(const Tensor& weight, int64_t rank) {
  if (weight.dim() != rank + 2) fail("the weight must have {} dimensions, but is {}", rank + 2, describe(weight));
  return shape_of(weight);
}

Tensor convolve(int64_t rank, const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
                const Dims& padding, const Dims& dilation, int64_t groups) {
  const Batch batch("conv", input, rank);
  same_size(to_expr(input.size(-rank - 1)), size_hint(weight_shape(weight, rank)[1] * groups));
  return batch.apply(
      Op::Convolution, {weight, bias},
      {attr::kDilation(batch.for_each_axis("dilation", dilation)), attr::kGroups(groups),
       attr::kPadding(batch.for_each_axis("padding", padding)), attr::kStride(batch.for_each_axis("stride", stride))});
}

Tensor convolve_transposed(int64_t rank, const Tensor& input, const Tensor& weight, const Tensor& bias,
                           const Dims& stride, const Dims& padding, const Dims& output_padding, int64_t groups,
                           const Dims& dilation) {
  const Batch batch("conv_transpose", input, rank);
  const ir::Shape filter = weight_shape(weight, rank);
  same_size(to_expr(input.size(-rank - 1)), size_hint(filter[0]));
  const ir::Axes strides = batch.for_each_axis("stride", stride);
  const ir::Axes paddings = batch.for_each_axis("padding", padding);
  const ir::Axes extras = batch.for_each_axis("output_padding", output_padding);
  const ir::Axes dilations = batch.for_each_axis("dilation", dilation);
  ir::Shape sizes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (extras[axis] < 0 || extras[axis] >= std::max(strides[axis], dilations[axis])) {
      fail("output_padding {} must be below the stride {} or the dilation {}", extras[axis], strides[axis],
           dilations[axis]);
    }
    const ir::Expr span = (filter[2 + axis] - 1) * dilations[axis] + 1;
    sizes.push_back((batch.size(axis) - 1) * strides[axis] + span - 2 * paddings[axis] + extras[axis]);
  }
  return batch.apply(Op::ConvolutionTranspose, {weight, bias},
                     {attr::kDilation(dilations), attr::kGroups(groups), attr::kPadding(paddings), attr::kShape(sizes),
                      attr::kStride(strides)});
}

Tensor pool(Op op, const Batch& batch, const Dims& kernel_size, const Dims& stride, const Dims& padding,
            std::vector<ir::Attribute> settings) {
  settings.push_back(attr::kWindow(batch.for_each_axis("kernel_size", kernel_size)));
  settings.push_back(attr::kStride(batch.for_each_axis("stride", stride.empty() ? kernel_size : stride)));
  settings.push_back(attr::kPadding(batch.for_each_axis("padding", padding)));
  return batch.apply(op, {}, ir::Attributes(std::move(settings)));
}

Tensor pool_to(Op op, const Batch& batch, const Dims& output_size) {
  return batch.apply(op, {}, {attr::kShape(to_shape(batch.for_each_axis("output_size", output_size)))});
}

}  // namespace

#define HAGANE_DEFINE(rank)                                                                                         \
  Tensor conv##rank##d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,           \
                       const Dims& padding, const Dims& dilation, int64_t groups, Location where) {                 \
    const OpScope scope("conv" #rank "d", where);                                                                   \
    return convolve(rank, input, weight, bias, stride, padding, dilation, groups);                                  \
  }                                                                                                                 \
  Tensor conv_transpose##rank##d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride, \
                                 const Dims& padding, const Dims& output_padding, int64_t groups,                   \
                                 const Dims& dilation, Location where) {                                            \
    const OpScope scope("conv_transpose" #rank "d", where);                                                         \
    return convolve_transposed(rank, input, weight, bias, stride, padding, output_padding, groups, dilation);       \
  }                                                                                                                 \
  Tensor max_pool##rank##d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,   \
                           const Dims& dilation, bool ceil_mode, Location where) {                                  \
    const OpScope scope("max_pool" #rank "d", where);                                                               \
    const Batch batch("max_pool" #rank "d", input, rank);                                                           \
    return pool(Op::MaxPool, batch, kernel_size, stride, padding,                                                   \
                {attr::kCeilMode(ceil_mode), attr::kDilation(batch.for_each_axis("dilation", dilation))});          \
  }                                                                                                                 \
  Tensor avg_pool##rank##d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,   \
                           bool ceil_mode, bool count_include_pad, Location where) {                                \
    const OpScope scope("avg_pool" #rank "d", where);                                                               \
    return pool(Op::AvgPool, Batch("avg_pool" #rank "d", input, rank), kernel_size, stride, padding,                \
                {attr::kCeilMode(ceil_mode), attr::kCountIncludePad(count_include_pad), attr::kDivisor(0)});        \
  }                                                                                                                 \
  Tensor adaptive_max_pool##rank##d(const Tensor& input, const Dims& output_size, Location where) {                 \
    const OpScope scope("adaptive_max_pool" #rank "d", where);                                                      \
    return pool_to(Op::AdaptiveMaxPool, Batch("adaptive_max_pool" #rank "d", input, rank), output_size);            \
  }                                                                                                                 \
  Tensor adaptive_avg_pool##rank##d(const Tensor& input, const Dims& output_size, Location where) {                 \
    const OpScope scope("adaptive_avg_pool" #rank "d", where);                                                      \
    return pool_to(Op::AdaptiveAvgPool, Batch("adaptive_avg_pool" #rank "d", input, rank), output_size);            \
  }
HAGANE_DEFINE(1)
HAGANE_DEFINE(2)
HAGANE_DEFINE(3)
#undef HAGANE_DEFINE

}  // namespace hagane
