// Activations, softmax and norms.

#include <hagane/ops.h>

#include <limits>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

/// From here on, softplus is the identity even in float64.
constexpr double kExactThreshold = 40;

Tensor activation(std::string_view name, Location where, Op op, const Tensor& x, const ir::Attributes& settings = {}) {
  const OpScope scope(name, where);
  require_floats(x);
  return record_pointwise(op, {autocast_operand(name, x)}, settings);
}

Tensor along(Op op, const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  const Tensor x = cast(input, dtype.value_or(input.dtype()));
  require_floats(x);
  const Tensor result = record(op, {at_least_1d(x)}, {attr::kAxis(wrap_dim(dim, x.dim()))});
  return x.dim() > 0 ? result : reshaped(result, {});
}

/// The settings of a norm over the last dimensions of `input`, which must be `shape`.
ir::Attributes norm_settings(const Tensor& input, const ir::Shape& shape, double eps) {
  require_floats(input);
  const int64_t axis = input.dim() - std::ssize(shape);
  if (shape.empty() || axis < 0 || !same_shape(subshape(shape_of(input), axis, input.dim()), shape)) {
    fail("{} does not end in the normalized shape {}", describe(input), describe(shape));
  }
  return {attr::kAxis(axis), attr::kEpsilon(eps)};
}

Tensor norm_parameter(std::string_view role, const Tensor& given, double absent, const Tensor& input,
                      const ir::Shape& shape) {
  if (!given.defined()) return scalar_tensor(absent, input.dtype(), shape);
  if (!same_shape(shape_of(given), shape)) {
    fail("the {} {} does not have the normalized shape {}", role, describe(given), describe(shape));
  }
  if (given.dtype() != ir::compute_dtype(input.dtype())) require_same_dtype(input, given);
  return given;
}

}  // namespace

Tensor gelu(const Tensor& input, std::string_view approximate, Location where) {
  const OpScope scope("gelu", where);
  if (approximate != "none" && approximate != "tanh") {
    fail(R"(approximate must be "none" or "tanh", not "{}")", approximate);
  }
  require_floats(input);
  return record_pointwise(Op::Gelu, {input}, {attr::kApproximate(approximate == "tanh")});
}

Tensor silu(const Tensor& input, Location where) { return activation("silu", where, Op::Silu, input); }

Tensor leaky_relu(const Tensor& input, double negative_slope, Location where) {
  return activation("leaky_relu", where, Op::LeakyRelu, input, {attr::kAlpha(negative_slope)});
}

Tensor elu(const Tensor& input, double alpha, Location where) {
  return activation("elu", where, Op::Elu, input, {attr::kAlpha(alpha)});
}

Tensor softplus(const Tensor& input, double beta, double threshold, Location where) {
  return activation("softplus", where, Op::Softplus, input, {attr::kBeta(beta), attr::kThreshold(threshold)});
}

Tensor mish(const Tensor& input, Location where) {
  const OpScope scope("mish", where);
  const Tensor x = widen(input);
  return cast(x * tanh(softplus(x)), input.dtype());
}

Tensor logsigmoid(const Tensor& input, Location where) {
  const OpScope scope("logsigmoid", where);
  return softplus(input, -1, kExactThreshold);
}

Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype, Location where) {
  const OpScope scope("softmax", where);
  return along(Op::Softmax, autocast_operand("softmax", input), dim, dtype);
}

Tensor log_softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype, Location where) {
  const OpScope scope("log_softmax", where);
  return along(Op::LogSoftmax, autocast_operand("log_softmax", input), dim, dtype);
}

Tensor layer_norm(const Tensor& input, const Sizes& normalized_shape, const Tensor& weight, const Tensor& bias,
                  double eps, Location where) {
  const OpScope scope("layer_norm", where);
  const ir::Shape shape = to_shape(normalized_shape);
  const ir::Attributes settings = norm_settings(input, shape, eps);
  const Tensor x = autocast_operand("layer_norm", input);
  const Tensor scale = norm_parameter("weight", autocast_operand("layer_norm", weight), 1, x, shape);
  const Tensor shift = norm_parameter("bias", autocast_operand("layer_norm", bias), -0.0, x, shape);
  return record_all(Op::LayerNorm, {x, scale, shift}, settings).front();
}

Tensor rms_norm(const Tensor& input, const Sizes& normalized_shape, const Tensor& weight, std::optional<double> eps,
                Location where) {
  const OpScope scope("rms_norm", where);
  const ir::Shape shape = to_shape(normalized_shape);
  const double precision =
      input.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const ir::Attributes settings = norm_settings(input, shape, eps.value_or(precision));
  const Tensor x = autocast_operand("rms_norm", input);
  return record(Op::RmsNorm, {x, norm_parameter("weight", autocast_operand("rms_norm", weight), 1, x, shape)},
                settings);
}

}  // namespace hagane
