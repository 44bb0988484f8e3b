// Ops on [batch, channels, sizes...], as in `torch.nn.functional`. Convolution and pooling also take an input without
// the batch. A setting such as `stride` is one number for all spatial dimensions, or one for each.
#pragma once

#include <hagane/tensor.h>

namespace hagane {

// An empty pooling `stride` is the kernel's size.
#define HAGANE_DECLARE(rank)                                                                                          \
  Tensor conv##rank##d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Dims& stride = 1,    \
                       const Dims& padding = 0, const Dims& dilation = 1, int64_t groups = 1,                         \
                       Location where = Location::current());                                                         \
  Tensor conv_transpose##rank##d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},                  \
                                 const Dims& stride = 1, const Dims& padding = 0, const Dims& output_padding = 0,     \
                                 int64_t groups = 1, const Dims& dilation = 1, Location where = Location::current()); \
  Tensor max_pool##rank##d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},                     \
                           const Dims& padding = 0, const Dims& dilation = 1, bool ceil_mode = false,                 \
                           Location where = Location::current());                                                     \
  Tensor avg_pool##rank##d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},                     \
                           const Dims& padding = 0, bool ceil_mode = false, bool count_include_pad = true,            \
                           Location where = Location::current());                                                     \
  Tensor adaptive_max_pool##rank##d(const Tensor& input, const Dims& output_size,                                     \
                                    Location where = Location::current());                                            \
  Tensor adaptive_avg_pool##rank##d(const Tensor& input, const Dims& output_size, Location where = Location::current());
HAGANE_DECLARE(1)
HAGANE_DECLARE(2)
HAGANE_DECLARE(3)
#undef HAGANE_DECLARE

/// In training it uses the batch's own statistics, and moves the running ones towards them if they are defined.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, bool training = false, double momentum = 0.1, double eps = 1e-5,
                  Location where = Location::current());
Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5, Location where = Location::current());

/// Takes either `size` or `scale_factor`. `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear",
/// "bicubic" or "area".
Tensor interpolate(const Tensor& input, const Sizes& size, const std::vector<double>& scale_factor = {},
                   std::string_view mode = "nearest", bool align_corners = false, Location where = Location::current());

}  // namespace hagane
