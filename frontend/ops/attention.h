#pragma once

#include "frontend/dispatch.h"

namespace hagane::detail {

/// `scaled_dot_product_attention` spelled out, for when its weights are needed: gives the output and the weights,
/// after dropout.
std::tuple<Tensor, Tensor> attention_with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                                                  const Tensor& mask, double dropout_p, bool is_causal,
                                                  const std::optional<Scalar>& scale);

}  // namespace hagane::detail
