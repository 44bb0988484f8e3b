#pragma once

#include "frontend/onnx/operation.h"

namespace hagane::onnx {

/// One run of a graph: the values of its names, inside those of the graphs around it.
class Scope {
 public:
  /// For a model's main graph. Errors and dumps name its nodes by `file`, which has to be interned.
  Scope(const Document& document, std::string_view file, Device device, int64_t most_nodes = kMostNodes);

  /// Runs a graph inside this one. No OpScope may be open.
  Tensors run(const Graph& graph, const Tensors& inputs) const;

  int64_t opset() const { return opset_; }
  Tensor value(const std::string& name) const;
  const Quantized* quantized(const std::string& name) const;
  void set_quantized(const std::string& name, Quantized source) { quantized_.emplace(name, std::move(source)); }
  /// The attribute of the call of the function that this graph belongs to, or its default, or null.
  const Attribute* argument(std::string_view name) const;
  /// Counts nodes that are about to be recorded, and refuses too many, or too much interpreting, in one call.
  void spend(int64_t nodes) const;

 private:
  struct Budget {
    int64_t most_nodes;
    int64_t examined_before = nodes_examined();
    int64_t nodes = 0;
  };

  Scope(const Scope& outer, const Graph& graph);

  Tensors evaluate(const Tensors& inputs);
  void evaluate(const Node& node);
  Tensors call(const Function& function, const Operation& operation) const;

  const Document& document_;
  std::string_view file_;
  Device device_;
  int64_t opset_;
  std::shared_ptr<Budget> budget_;
  const Graph* graph_ = nullptr;
  const Scope* outer_ = nullptr;
  const Function* function_ = nullptr;
  const Operation* caller_ = nullptr;
  std::unordered_map<std::string, Tensor> values_;
  std::unordered_map<std::string, Quantized> quantized_;
};

}  // namespace hagane::onnx
