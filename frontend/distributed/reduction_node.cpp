#include "frontend/distributed/reduction_node.h"

#include "frontend/dispatch.h"
#include "frontend/distributed/collectives.h"

namespace hagane::detail {

ReductionNode::ReductionNode(std::vector<Edge> leaves, std::vector<Gradient> gradients,
                             std::optional<ir::Collective> collective, Device device, Value ahead)
    : TapeNode(std::move(leaves), static_cast<int>(gradients.size())),
      gradients_(std::move(gradients)),
      collective_(std::move(collective)),
      device_(device),
      ahead_(std::move(ahead)) {}

std::vector<Variable> ReductionNode::backward(std::vector<Variable> arrived) {
  if (context().grad_enabled) fail("create_graph cannot reach the parameters of a model that is spread over ranks");
  if (collective_ && collective_->kind == ir::Collective::Kind::AllReduce) {
    // The last parameters have their gradients first. The compiler forms the buckets.
    for (size_t end = arrived.size(); end > 0; --end) average(arrived, end - 1, end);
  } else if (collective_) {
    average(arrived, 0, arrived.size());
  }
  if (collective_) flush_soon();
  for (size_t i = 0; i < arrived.size(); ++i) {
    if (arrived[i].value) arrived[i] = {cast_value(arrived[i].value, gradients_[i].own.dtype)};
  }
  return arrived;
}

void ReductionNode::average(std::vector<Variable>& arrived, size_t begin, size_t end) {
  ir::Collective collective = *collective_;
  std::vector<Value> values;
  std::vector<ir::Shape> shapes;
  for (size_t i = begin; i < end; ++i) {
    auto& [tag, whole, own, collected] = gradients_[i];
    Value sum = arrived[i].value ? arrived[i].value : make_constant({whole.dtype, 0}, whole.shape);
    if (collected) sum = make_node(ir::Op::Add, {std::exchange(collected, {}), cast_value(sum, own.dtype)});
    collective.tags.push_back(tag);
    values.push_back(cast_value(sum, whole.dtype));
    shapes.push_back(own.shape);
  }
  values = record_collective(collective, std::move(values), shapes, device_, ahead_);
  for (size_t i = begin; i < end; ++i) arrived[i] = {values[i - begin]};
}

void ReductionNode::visit(const TapeVisitor& visitor) {
  visitor.value(ahead_);
  for (Gradient& gradient : gradients_) visitor.value(gradient.collected);
}

}  // namespace hagane::detail
