// Answers each line of JSON with another. A request names a "model" file, a "task", and for each of its "calls" a
// safetensors file with the inputs "0", "1" and so on, which the results replace. The answer has an "error" or not.
#include <hagane/export.h>
#include <hagane/hagane.h>
#include <hagane/onnx.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "examples/char_gpt/model.h"
#include "examples/fashion_mnist/model.h"

namespace {

namespace hg = hagane;
using hg::Tensor;
using nlohmann::json;
using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;

Tensors read_inputs(const std::string& path) {
  const hg::StateDict named = hg::load_safetensors(path);
  Tensors inputs;
  for (size_t i = 0; i < named.size(); ++i) inputs.push_back(named.at(std::to_string(i)));
  return inputs;
}

void run_calls(const json& request, const Function& function) {
  for (const std::string path : request["calls"]) {
    hg::StateDict named;
    for (const Tensor& result : function(read_inputs(path))) named[std::to_string(named.size())] = result;
    hg::save_safetensors(named, path);
  }
}

/// Of the sum of the squares of the first output, at the first input and at each parameter.
Tensors gradients(const hg::onnx::Model& model, const Function& run, const Tensors& inputs) {
  Tensors leaves = model.parameters();
  leaves.insert(leaves.begin(), inputs[0]);
  for (const Tensor& leaf : leaves) leaf.requires_grad_().set_grad({});
  run(inputs)[0].square().sum().backward();
  for (Tensor& leaf : leaves) leaf = leaf.grad().defined() ? leaf.grad() : zeros_like(leaf);
  return leaves;
}

/// Ops that no imported model has, on [batch, 4, 6, 6].
Tensors medley(const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const Tensor written = x.clone();
  written.slice(2, 1, 5, 2).mul_(3);
  const Tensor doubled = hg::while_loop([](const Tensor& y) { return y.abs().sum() < 1e4; },
                                        [&](const Tensor& y) { return 2 * y + x; }, {x})[0];
  const Tensor chosen = hg::cond(x.sum() > 0, [&] { return x.flip(0); }, [&] { return x.cumsum(0); });
  const Tensor slope = hg::autograd::jvp([](const Tensor& y) { return silu(y); }, {x}, {x}).second[0];
  return {written,
          doubled,
          chosen,
          slope,
          x.diagonal(1, 2, 3),
          atan2(x, x.flip(1)),
          copysign(x.trunc(), x.flip(2)),
          expm1(x * 1e-3) * 1e3,
          log1p(x.abs()),
          x.argmax(),
          std::get<0>(x.sort(1, true)),
          (x > 0).any(1),
          x.var({0, 2}),
          group_norm(x, 2),
          rms_norm(x, {6}),
          gelu(x, "tanh"),
          hg::interpolate(x, {9, 4}, {}, "bilinear"),
          adaptive_avg_pool2d(x, {4, 3}),
          x.index({x.argmax(1).flatten() * 0, {}, x.argmin(1).flatten()}),
          scaled_dot_product_attention(x, x, x, x.flip(3) > 1.5)};
}

Function own_function(const std::string& name) {
  hg::manual_seed(0);
  if (name == "medley") return medley;
  if (name == "by size") return [](const Tensors& x) { return Tensors{x[0].size(0) > 4 ? -x[0] : relu(x[0])}; };
  if (name == "random") return [](const Tensors& inputs) { return Tensors{dropout(inputs[0])}; };
  if (name == "special") return [](const Tensors& inputs) { return Tensors{lgamma(inputs[0]), cumprod(inputs[0], 0)}; };
  std::shared_ptr<hg::nn::Layer> model = std::make_shared<char_gpt::Model>(char_gpt::Config());
  if (name == "fashion_mnist") {
    model = std::make_shared<hg::nn::Sequential>(fashion_mnist::make_model());
    const hg::NoGradGuard no_grad;
    for (const auto& [key, buffer] : model->named_buffers()) {
      if (hg::is_floating_point(buffer.dtype())) buffer.uniform_(0.5, 1.5);
    }
  }
  model->eval();
  return [model](const Tensors& inputs) { return Tensors{(*model)(inputs[0])}; };
}

/// Traces on the first call, in which the "dynamic" names stand for the leading sizes of the first input.
void export_own(const json& request) {
  const Function function = own_function(request["model"]);
  std::vector<hg::ExportDim> dims;
  for (const std::string name : request["dynamic"]) dims.push_back({0, std::ssize(dims), name});
  hg::onnx::save(hg::export_program(function, read_inputs(request["calls"][0]), dims, {.input_names = {"x"}}),
                 request["output"], request["opset"]);
  const hg::NoGradGuard no_grad;
  run_calls(request, hg::compile(function, {.dynamic_dims = {{0, 0}}}));
}

/// Inputs that decide sizes become constants, and the others keep their names.
void export_again(const json& request, const hg::onnx::Model& model) {
  const Tensors given = read_inputs(request["calls"][0]);
  Tensors examples;
  hg::ExportOptions options = {.output_names = model.output_names()};
  for (size_t i = 0; i < given.size(); ++i) {
    if (model.inputs()[i].decides_sizes) continue;
    examples.push_back(given[i]);
    options.input_names.push_back(model.inputs()[i].name);
  }
  const auto bound = [&](const Tensors& free) {
    Tensors inputs = given;
    for (size_t i = 0, next = 0; i < given.size(); ++i) {
      if (!model.inputs()[i].decides_sizes) inputs[i] = free[next++];
    }
    return model(inputs);
  };
  hg::onnx::save(hg::export_program(bound, examples, {}, options), request["output"], request["opset"]);
}

json answer(const json& request) {
  const std::string task = request["task"];
  if (task == "export") {
    export_own(request);
    return json::object();
  }
  hg::onnx::Model model = hg::onnx::load(request["model"]);
  const auto compiled = hg::compile(model, {.dynamic = task == "dynamic", .dump = request.value("dump", "")});
  if (task == "uncompiled") {
    run_calls(request, [&](const Tensors& inputs) { return model(inputs); });
  } else if (task == "export again") {
    export_again(request, model);
  } else if (task == "gradients") {
    run_calls(request, [&](const Tensors& inputs) { return gradients(model, compiled, inputs); });
  } else {
    run_calls(request, compiled);
  }
  return {{"explanation", compiled.explain()}};
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    json reply;
    try {
      reply = answer(json::parse(line));
    } catch (const hg::Error& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << reply.dump(-1, ' ', true, json::error_handler_t::replace) << '\n' << std::flush;
  }
}
