#pragma once

#include "frontend/core/tape.h"
#include "ir/collective.h"

namespace hagane::detail {

/// The gradient of one parameter, on its way between ranks.
struct GradientRoute {
  int64_t tag;
  ir::TensorType sent;
  ir::TensorType own;  // as the leaf gets it
};

/// Averages those of the gradients that are not null. `ahead` is the token of a gather that is to start first.
void average(std::vector<Variable>& gradients, std::span<const GradientRoute> routes, const ir::Collective& collective,
             Device device, const Value& ahead = {});

/// On the tape between a unit's parameters and all their uses in one call. It is older than those, so a backward pass
/// comes to it once, right after them.
class ReductionNode : public TapeNode {
 public:
  struct Plan {
    std::vector<GradientRoute> routes;
    std::optional<ir::Collective> collective;  // without one, the gradients only change their dtype
    bool fills_with_zeros;                     // the gradients that have not arrived
    Device device;
    Value ahead;
  };

  ReductionNode(std::vector<Edge> leaves, Plan plan)
      : TapeNode(std::move(leaves), static_cast<int>(plan.routes.size())), plan_(std::move(plan)) {}

  std::vector<Variable> backward(std::vector<Variable> arrived) override;
  bool serves_shards() const override { return true; }
  void release() override { plan_.ahead = {}; }
  void visit(const TapeVisitor& visitor) override { visitor.value(plan_.ahead); }
  std::shared_ptr<TapeNode> clone() const override { return std::make_shared<ReductionNode>(*this); }

 private:
  Plan plan_;
};

/// For a backward pass that reaches a wrapped model's parameters.
void refuse_create_graph();

inline Value cast_value(const Value& value, DType dtype) {
  return value.type().dtype == dtype ? value : make_node(ir::Op::Cast, {value}, {ir::attr::kDType(dtype)});
}

}  // namespace hagane::detail
