#include <hagane/onnx.h>

#include <algorithm>
#include <set>

#include "frontend/compile/trace.h"
#include "frontend/onnx/constants.h"
#include "frontend/onnx/prepare.h"
#include "frontend/onnx/scope.h"

namespace hagane::onnx {
namespace {

/// A name that a module can have for a tensor, and does not have yet.
std::string member_name(std::string name, std::set<std::string>& taken) {
  std::ranges::replace(name, '.', '_');
  while (name.empty() || !taken.insert(name).second) name += fmt::format("_{}", taken.size());
  return name;
}

void require_fit(const Input& input, const Tensor& value) {
  const auto fits = [](const Dimension& declared, const Expr& size) {
    return !declared.size || same_size(size, *declared.size);
  };
  if (value.defined() && value.dtype() == input.dtype &&
      (!input.shape || std::ranges::equal(*input.shape, shape_of(value), fits))) {
    return;
  }
  std::string sizes;
  for (const auto& [size, name] : input.shape.value_or(std::vector<Dimension>()))
    sizes += (sizes.empty() ? "" : ", ") + (size ? std::to_string(*size) : name.empty() ? "?" : quote(name));
  fail("the input {} must be {}[{}], not {}", quote(input.name), input.dtype, input.shape ? sizes : "...",
       describe(value));
}

}  // namespace

struct Model::State {
  Document document;
  std::string_view file;
  std::vector<Input> inputs;
  std::vector<std::string> output_names;
};

Model::Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

const std::vector<Input>& Model::inputs() const { return state_->inputs; }

const std::vector<std::string>& Model::output_names() const { return state_->output_names; }

Tensors Model::operator()(const Tensors& inputs, Location where) const {
  Device device;
  {
    const OpScope scope("onnx", where);
    if (inputs.size() != state_->inputs.size())
      fail("{} takes {} inputs, not {}", state_->file, state_->inputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      require_fit(state_->inputs[i], inputs[i]);
      if (inputs[i].is_cuda()) device = inputs[i].device();
    }
  }
  Tensors outputs = Scope(state_->document, state_->file, device).run(state_->document.graph, inputs);
  // Each output is contiguous, and shares no storage with an input, a weight or another output.
  const OpScope scope("onnx", where);
  for (Tensor& output : outputs) output = reshaped(output, shape_of(output));
  return outputs;
}

Model load(const std::string& path, Location where) {
  const OpScope scope("onnx::load", where);
  break_graph("a model is loaded");
  const InputFile file(path, current_origin());
  const auto state = std::make_shared<Model::State>();
  state->document = read_document(file);
  state->file = ir::intern(path.substr(path.rfind('/') + 1));
  Document& document = state->document;
  arrange(document, file);
  require_support(document, file);
  const std::set<std::string> deciding = values_that_decide_sizes(document);
  for (const Port& port : document.graph.inputs)
    state->inputs.push_back({port.name, *find_dtype(port.type), port.shape, deciding.contains(port.name)});
  for (const Port& port : document.graph.outputs) state->output_names.push_back(port.name);

  Model model(state);
  std::set<std::string> names;
  load_constants(document, file, path, [&](Constant& constant, const std::string& name, bool is_initializer) {
    if (!constant.tensor.defined()) return;
    if (is_initializer && is_floating_point(constant.tensor.dtype())) {
      model.register_parameter(member_name(name, names), constant.tensor, false);
    } else {
      model.register_buffer(member_name(name, names), constant.tensor);
    }
  });
  return model;
}

}  // namespace hagane::onnx
