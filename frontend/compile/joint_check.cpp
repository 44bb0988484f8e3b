#include "frontend/compile/joint_check.h"

#include <cmath>

#include "ir/array.h"

namespace hagane::detail {

JointCheck::JointCheck(const ir::Graph& joint, Site site, int tangents) {
  ir::Graph graph = joint;
  for (const ir::Update& update : std::exchange(graph.updates, {}))
    graph.outputs.push_back({fmt::format("update{}", update.input), update.value});
  for (const ir::Port& input : std::span(graph.inputs()).last(tangents)) tangents_.push_back(graph.type(input.value));
  for (const ir::Port& output : graph.outputs) results_.push_back(graph.type(output.value));
  std::ranges::fill(std::span(site.inputs).last(tangents), Device());
  site.outputs.assign(results_.size(), Device());
  program_ = Executable(std::move(graph), site, {}, {.verify = true});
}

void JointCheck::run(std::vector<void*> inputs, std::span<const int64_t> symbols) const {
  std::vector<ir::Array> arrays;
  arrays.reserve(tangents_.size() + results_.size());
  for (const ir::TensorType& type : tangents_) {
    ir::Array& tangent = arrays.emplace_back(type, symbols);
    for (int64_t i = 0; i < tangent.count(); ++i) tangent.set(i, ir::Literal(type.dtype, std::cos(i)));
    inputs.push_back(tangent.bytes().data());
  }
  std::vector<void*> outputs;
  for (const ir::TensorType& type : results_) outputs.push_back(arrays.emplace_back(type, symbols).bytes().data());
  program_.run(inputs, outputs, symbols);
}

}  // namespace hagane::detail
