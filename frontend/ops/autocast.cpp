#include "frontend/ops/autocast.h"

#include <hagane/amp.h>

#include <map>
#include <utility>

#include "frontend/ops/promotion.h"

namespace hagane {
namespace detail {
namespace {

enum class Policy : uint8_t { Keep, Narrow, Float32, Widest };

struct Policies {
  Policy cpu;
  Policy cuda;
};

std::map<std::string_view, Policies> policy_table() {
  using enum Policy;
  std::map<std::string_view, Policies> table;
  const auto list = [&](Policies policies, std::initializer_list<std::string_view> ops) {
    for (const std::string_view op : ops) table.emplace(op, policies);
  };
  list({Narrow, Narrow}, {"matmul", "linear", "conv", "conv_transpose", "scaled_dot_product_attention"});
  list({Float32, Float32},
       {"cross_entropy", "nll_loss", "mse_loss", "l1_loss", "binary_cross_entropy_with_logits", "prod"});
  list({Float32, Keep},
       {"avg_pool3d", "max_pool3d", "adaptive_avg_pool3d", "adaptive_max_pool3d", "reflection_pad", "replication_pad"});
  list({Keep, Float32}, {"acos",    "asin",   "cosh",      "erfinv",     "exp",         "expm1",      "log",
                         "log10",   "log2",   "log1p",     "rsqrt",      "reciprocal",  "sinh",       "tan",
                         "pow",     "square", "softplus",  "softmax",    "log_softmax", "sum",        "cumsum",
                         "cumprod", "norm",   "logsumexp", "layer_norm", "rms_norm",    "group_norm", "upsample"});
  list({Widest, Keep}, {"index_copy"});
  list({Keep, Widest}, {"index_put", "scatter_add"});
  return table;
}

std::optional<DType>& state_of(Device::Type device) { return context().autocast[static_cast<int>(device)]; }

Policy policy_for(std::string_view op, const Tensor& operand) {
  const Context& current = context();
  if (current.autocast == AutocastState() || current.scope_depth != current.layer_scopes + 1) return Policy::Keep;
  if (!operand.defined() || !is_floating_point(operand.dtype()) || operand.dtype() == DType::Float64)
    return Policy::Keep;
  static const auto table = policy_table();
  const auto found = table.find(op);
  if (found == table.end() || !state_of(operand.device().type)) return Policy::Keep;
  return operand.is_cuda() ? found->second.cuda : found->second.cpu;
}

}  // namespace

Tensor autocast_operand(std::string_view op, const Tensor& operand) {
  switch (policy_for(op, operand)) {
    case Policy::Narrow: return cast(operand, *state_of(operand.device().type));
    case Policy::Float32: return cast(operand, DType::Float32);
    default: return operand;
  }
}

Tensor autocast_beside(std::string_view op, const Tensor& operand, const Tensor& other) {
  const bool widens = policy_for(op, operand) == Policy::Widest && policy_for(op, other) == Policy::Widest;
  return widens ? cast(operand, promote_types(operand.dtype(), other.dtype())) : operand;
}

std::string describe_autocast(const AutocastState& state) {
  const auto& [cpu, cuda] = state;
  if (cpu && cuda) return fmt::format("autocast is {} on the CPU and {} on GPUs", *cpu, *cuda);
  if (cpu) return fmt::format("autocast is {} on the CPU", *cpu);
  return cuda ? fmt::format("autocast is {} on GPUs", *cuda) : "autocast is off";
}

}  // namespace detail

AutocastGuard::AutocastGuard(Device::Type device, std::optional<DType> dtype)
    : device_(device), previous_(std::exchange(detail::state_of(device), dtype)) {}

AutocastGuard::~AutocastGuard() { detail::state_of(device_) = previous_; }

AutocastGuard autocast(Device device, std::optional<DType> dtype, bool enabled, Location where) {
  const detail::OpScope scope("autocast", where);
  if (!enabled) return {device.type, std::nullopt};
  if (dtype && !ir::is_half(*dtype)) detail::fail("the dtype must be bf16 or f16, not {}", *dtype);
  return {device.type, dtype.value_or(get_autocast_dtype(device))};
}

bool is_autocast_enabled(Device device) { return detail::state_of(device.type).has_value(); }

DType get_autocast_dtype(Device device) {
  return detail::state_of(device.type).value_or(device.is_cpu() ? DType::BFloat16 : DType::Float16);
}

}  // namespace hagane
