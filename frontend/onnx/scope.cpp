#include "frontend/onnx/scope.h"

#include <algorithm>

#include "frontend/onnx/constants.h"

namespace hagane::onnx {

Scope::Scope(const Document& document, std::string_view file, Device device)
    : document_(document),
      file_(file),
      device_(device),
      opset_(document.opset),
      nodes_left_(std::make_shared<int64_t>(kMostNodes)) {}

Scope::Scope(const Scope& outer, const Graph& graph)
    : document_(outer.document_),
      file_(outer.file_),
      device_(outer.device_),
      opset_(outer.opset_),
      nodes_left_(outer.nodes_left_),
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
  if (nodes > *nodes_left_)
    ir::fail({"onnx"}, "{}: loops are unrolled, and more than {} nodes are not supported", file_, kMostNodes);
  *nodes_left_ -= nodes;
}

Tensors Scope::evaluate(const Tensors& inputs) {
  spend(std::ssize(graph_->nodes) + 1);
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
