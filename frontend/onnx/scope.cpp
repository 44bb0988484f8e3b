#include "frontend/onnx/scope.h"

#include <algorithm>

#include "frontend/onnx/constants.h"

namespace hagane::onnx {
namespace {

/// Each question about a value examines all that it is computed from, so a long chain could take the square.
constexpr int64_t kExaminedPerNode = 10;
/// A node of many inputs and outputs counts as several.
constexpr int64_t kValuesPerNode = 8;

}  // namespace

Scope::Scope(const Document& document, std::string_view file, Device device, int64_t most_nodes)
    : document_(document),
      file_(file),
      device_(device),
      opset_(document.opset),
      budget_(std::make_shared<Budget>(Budget{most_nodes})) {}

Scope::Scope(const Scope& outer, const Graph& graph)
    : document_(outer.document_),
      file_(outer.file_),
      device_(outer.device_),
      opset_(outer.opset_),
      budget_(outer.budget_),
      graph_(&graph),
      outer_(&outer),
      function_(outer.function_),
      caller_(outer.caller_) {}

Tensors Scope::run(const Graph& graph, const Tensors& inputs) const {
  if (inputs.size() != graph.inputs.size())
    ir::fail({"onnx"}, "a graph that takes {} inputs is given {}", graph.inputs.size(), inputs.size());
  return Scope(*this, graph).evaluate(inputs);
}

Tensors Scope::call(const Function& function, const Operation& operation) const {
  Scope scope(*this, function.body);
  if (function.opset != 0) scope.opset_ = function.opset;
  scope.function_ = &function;
  scope.caller_ = &operation;
  Tensors inputs = operation.inputs();
  inputs.resize(function.body.inputs.size());
  const UserScope outside;
  return scope.evaluate(inputs);
}

void Scope::spend(int64_t nodes) const {
  budget_->nodes += nodes;
  if (budget_->nodes > budget_->most_nodes)
    ir::fail({"onnx"}, "{}: loops are unrolled, and more than {} nodes are not supported", file_, budget_->most_nodes);
  if (const int64_t most = kExaminedPerNode * budget_->most_nodes; nodes_examined() - budget_->examined_before > most)
    ir::fail({"onnx"}, "{}: working out its shapes and conditions takes more than {} steps", file_, most);
}

Tensors Scope::evaluate(const Tensors& inputs) {
  spend(std::ssize(graph_->nodes) + 1 + (std::ssize(inputs) + std::ssize(graph_->outputs)) / kValuesPerNode);
  for (size_t i = 0; i < inputs.size(); ++i) values_[graph_->inputs[i].name] = inputs[i];
  for (const Node& node : graph_->nodes) {
    try {
      evaluate(node);
    } catch (const Error& error) {
      if (node.name.empty()) throw;
      throw Error(fmt::format("{}, in the node {}", error.what(), quote(node.name)));
    }
  }
  const OpScope scope("onnx", Location());
  place_results_on(device_);
  Tensors outputs;
  for (const Port& output : graph_->outputs) outputs.push_back(value(output.name));
  return outputs;
}

void Scope::evaluate(const Node& node) {
  spend((std::ssize(node.inputs) + std::ssize(node.outputs)) / kValuesPerNode);
  const auto function = document_.functions.find(node.op);
  const Importer* importer = function == document_.functions.end() ? find_importer(node.op) : nullptr;
  const OpScope scope(importer != nullptr ? importer->op : "function", Location());
  ir::Origin origin = current_origin();
  origin.file = file_;
  origin.line = node.position;
  const ScopedValue blamed(context().origin, origin);
  place_results_on(device_);

  const Operation operation(node, *this);
  const Tensors results = importer == nullptr        ? call(function->second, operation)
                          : importer->one != nullptr ? Tensors{importer->one(operation)}
                                                     : importer->several(operation);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!operation.wants(i)) continue;
    if (i >= results.size() || !results[i].defined()) fail("its output {} is not supported", i);
    values_[node.outputs[i]] = results[i];
  }
  // Outside `compile`, every tensor that is still alive would be computed and stored.
  for (const std::string& name : node.last_uses) {
    values_.erase(name);
    quantized_.erase(name);
  }
}

Tensor Scope::value(const std::string& name) const {
  ir::ensure(graph_ != nullptr, "a value of an ONNX graph is not defined");
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  const auto found = graph_->initializers.find(name);
  return found != graph_->initializers.end() ? tensor_of(found->second) : outer_->value(name);
}

const Quantized* Scope::quantized(const std::string& name) const {
  const auto found = quantized_.find(name);
  return found != quantized_.end() ? &found->second : nullptr;
}

const Attribute* Scope::argument(std::string_view name) const {
  if (caller_ == nullptr) fail("refers to the attribute {} outside a function", quote(name));
  if (const Attribute* given = caller_->find(name)) return given;
  const auto found = std::ranges::find(function_->defaults, name, &Attribute::name);
  return found != function_->defaults.end() && found->reference.empty() ? &*found : nullptr;
}

}  // namespace hagane::onnx
