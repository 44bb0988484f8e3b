// Derivatives as values, all made of `grad` and `vmap`.

#include <hagane/ops.h>
#include <hagane/transforms.h>

#include "frontend/dispatch.h"

namespace hagane::autograd {
namespace {

using detail::describe;
using detail::fail;

/// For a mistake that is found outside any op.
template <class... Args>
[[noreturn]] void refuse(std::string_view name, Location where, fmt::format_string<Args...> format, Args&&... args) {
  const detail::OpScope scope(name, where);
  fail(format, std::forward<Args>(args)...);
}

/// Tensors of their own to differentiate at, even where one is given twice.
variable_list tracked(const variable_list& inputs, bool create_graph, Location where) {
  variable_list result;
  for (const Tensor& input : inputs) {
    result.push_back(create_graph && input.requires_grad() ? input.clone(where)
                                                           : input.detach(where).requires_grad_(true, where));
  }
  return result;
}

variable_list untracked(variable_list tensors, bool create_graph, Location where) {
  for (Tensor& tensor : tensors) tensor = create_graph ? tensor : tensor.detach(where);
  return tensors;
}

/// As `grad`, with zeros where no gradient flows.
variable_list pull_back(const variable_list& outputs, const variable_list& gradients, const variable_list& inputs,
                        bool create_graph, Location where) {
  variable_list from;
  GradOptions options = {.retain_graph = true, .create_graph = create_graph, .allow_unused = true};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    from.push_back(outputs[i]);
    options.grad_outputs.push_back(gradients[i]);
  }
  variable_list found = grad(from, inputs, options, where);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!found[i].defined()) found[i] = zeros_like(inputs[i], {}, where);
  }
  return found;
}

Sizes joined(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The derivatives of one result, from one backward pass for all of its elements.
variable_list rows_of(const Tensor& output, const variable_list& inputs, bool create_graph, Location where) {
  const Tensor basis =
      eye(output.numel(), output.options(), where).reshape(joined({output.numel()}, output.sizes()), where);
  const auto one_row = [&](const Tensor& seed) { return pull_back({output}, {seed}, inputs, create_graph, where); };
  variable_list blocks = hagane::vmap(one_row, {}, where)(basis);
  for (size_t i = 0; i < inputs.size(); ++i)
    blocks[i] = blocks[i].reshape(joined(output.sizes(), inputs[i].sizes()), where);
  return blocks;
}

}  // namespace

/// The backward pass is linear in its gradients, so its own backward pass is the forward derivative.
std::pair<variable_list, variable_list> jvp(const TensorFunction& function, const variable_list& inputs,
                                            const variable_list& tangents, bool create_graph, Location where) {
  if (tangents.size() != inputs.size())
    refuse("jvp", where, "has {} tangents for {} inputs", tangents.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!tangents[i].defined() || tangents[i].sizes() != inputs[i].sizes())
      refuse("jvp", where, "{} cannot be the tangent of {}", describe(tangents[i]), describe(inputs[i]));
  }
  const GradModeGuard taping(true);
  const variable_list at = tracked(inputs, create_graph, where);
  const variable_list outputs = function(at);
  variable_list seeds;
  for (const Tensor& output : outputs) {
    const DType dtype = is_floating_point(output.dtype()) ? output.dtype() : DType::Float32;
    seeds.push_back(zeros_like(output, dtype, where).requires_grad_(true, where));
  }
  const variable_list backward = pull_back(outputs, seeds, at, true, where);
  return {untracked(outputs, create_graph, where), pull_back(backward, tangents, seeds, create_graph, where)};
}

std::vector<variable_list> jacobian(const TensorFunction& function, const variable_list& inputs, bool create_graph,
                                    Location where) {
  const GradModeGuard taping(true);
  const variable_list at = tracked(inputs, create_graph, where);
  std::vector<variable_list> blocks;
  for (const Tensor& output : function(at)) blocks.push_back(rows_of(output, at, create_graph, where));
  if (blocks.empty() || at.empty()) refuse("jacobian", where, "needs a function with inputs and results");
  return blocks;
}

std::vector<variable_list> hessian(const TensorFunction& function, const variable_list& inputs, bool create_graph,
                                   Location where) {
  const auto gradient = [&](const variable_list& at) {
    const variable_list outputs = function(at);
    if (outputs.size() != 1 || outputs[0].numel() != 1)
      refuse("hessian", where, "the function has to give one tensor of one element");
    return pull_back(outputs, {Tensor()}, at, true, where);
  };
  return jacobian(gradient, inputs, create_graph, where);
}

}  // namespace hagane::autograd
