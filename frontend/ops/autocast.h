// PyTorch's autocast policy. An op that it names passes each of its tensors through `autocast_operand`.
#pragma once

#include "frontend/dispatch.h"

namespace hagane::detail {

/// The operand as `op` is to see it, which is itself unless autocast is on and the user has called that op. The ops
/// that another op is made of, in-place ones included, are left alone.
Tensor autocast_operand(std::string_view op, const Tensor& operand);
/// Likewise for an op that wants one dtype: the wider of the two.
Tensor autocast_beside(std::string_view op, const Tensor& operand, const Tensor& other);

/// Makes autocast treat the ops directly under the innermost OpScope, that of a layer, as the user's.
class LayerScope {
 public:
  LayerScope() : counted_(context().layer_scopes, context().scope_depth) {}

 private:
  ScopedValue<int> counted_;
};

/// "autocast is bf16 on the CPU", or "autocast is off"
std::string describe_autocast(const AutocastState& state);

}  // namespace hagane::detail
