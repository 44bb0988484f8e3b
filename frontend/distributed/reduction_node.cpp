#include "frontend/distributed/reduction_node.h"

#include <ranges>

#include "frontend/core/context.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/collectives.h"

namespace hagane::detail {

void average(std::vector<Variable>& gradients, std::span<const GradientRoute> routes, const ir::Collective& collective,
             Device device, const Value& ahead) {
  const auto send_together = [&](std::span<const size_t> members) {
    ir::Collective tagged = collective;
    std::vector<Value> values;
    std::vector<ir::Shape> shapes;
    for (const size_t i : members) {
      tagged.tags.push_back(routes[i].tag);
      values.push_back(cast_value(gradients[i].value, routes[i].sent.dtype));
      shapes.push_back(routes[i].own.shape);
    }
    values = record_collective(tagged, std::move(values), shapes, device, ahead);
    for (size_t place = 0; place < members.size(); ++place)
      gradients[members[place]] = {cast_value(values[place], routes[members[place]].own.dtype)};
  };

  std::vector<size_t> present;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].value) present.push_back(i);
  }
  if (present.empty()) return;
  if (collective.kind == ir::Collective::Kind::AllReduce) {
    // The last parameters have their gradients first. The compiler forms the buckets.
    for (const size_t& i : present | std::views::reverse) send_together({&i, 1});
  } else {
    send_together(present);
  }
  flush_soon();
}

std::vector<Variable> ReductionNode::backward(std::vector<Variable> arrived) {
  refuse_create_graph();
  for (size_t i = 0; i < arrived.size(); ++i) {
    const auto& [tag, sent, own] = plan_.routes[i];
    Value& value = arrived[i].value;
    if (!value && plan_.fills_with_zeros) value = make_constant({sent.dtype, 0}, sent.shape);
    if (value && !plan_.collective) value = cast_value(value, own.dtype);
  }
  if (plan_.collective) average(arrived, plan_.routes, *plan_.collective, plan_.device, plan_.ahead);
  return arrived;
}

void refuse_create_graph() {
  if (context().grad_enabled) fail("create_graph cannot reach the parameters of a model that is spread over ranks");
}

}  // namespace hagane::detail
