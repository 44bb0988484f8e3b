// Evaluates the expressions of parity_cases.h for tests/frontend/test_parity.py.
//
//   parity                  prints the expressions, one on a line.
//   parity FOLDER DEVICE    reads numbers of cases from its input. For each it loads FOLDER/small.safetensors and
//                           FOLDER/large.safetensors, runs the case on both, uncompiled and compiled, saves the results
//                           and the inputs' gradients as FOLDER/results.safetensors, and answers with a line.

#include <iostream>

#include "tests/programs/parity_cases.h"

namespace hagane::parity {
namespace {

Tensors evaluate(int number, const StateDict& names, const Tensors& arguments, Device device) {
  StateDict inputs;
  for (const auto& [name, unused] : names) inputs.emplace(name, arguments[inputs.size()]);
  Scope scope(number, std::move(inputs), device);
  scope.run();
  return scope.results;
}

/// Adds "RUN.result.N" and "RUN.gradient.INPUT" to `found`.
void run_once(const std::function<Tensors(const Tensors&)>& function, const StateDict& inputs, const std::string& run,
              StateDict& found) {
  const auto is_varied = [](const std::string& name, const Tensor& input) {
    return is_floating_point(input.dtype()) && name != "edge";
  };
  Tensors arguments;
  for (const auto& [name, input] : inputs) arguments.push_back(input.detach().requires_grad_(is_varied(name, input)));

  const Tensors results = function(arguments);
  Tensors outputs;
  autograd::GradOptions options = {.allow_unused = true};
  for (size_t i = 0; i < results.size(); ++i) {
    found[run + ".result." + std::to_string(i)] = results[i].detach();
    if (!results[i].requires_grad()) continue;
    outputs.push_back(results[i]);
    options.grad_outputs.push_back(pattern(results[i], static_cast<double>(i + 1)));
  }
  std::erase_if(arguments, [](const Tensor& argument) { return !argument.requires_grad(); });
  const Tensors gradients = autograd::grad(outputs, arguments, options);
  auto next = gradients.begin();
  for (const auto& [name, input] : inputs) {
    if (!is_varied(name, input)) continue;
    if (next->defined()) found[run + ".gradient." + name] = *next;
    ++next;
  }
  synchronize();
}

/// The metadata holds the error of each run that threw, and the compiled function's report.
void run_case(int number, const std::string& folder, Device device) {
  const auto load = [&](const char* name) {
    StateDict inputs = load_safetensors(folder + name);
    for (auto& [unused, input] : inputs) input = input.to(device);
    return inputs;
  };
  const StateDict small = load("/small.safetensors");
  const StateDict large = load("/large.safetensors");
  const auto lazy = [&](const Tensors& arguments) { return evaluate(number, small, arguments, device); };
  const auto compiled = compile(lazy, {.dynamic = true});

  StateDict found;
  std::map<std::string, std::string> metadata;
  const auto attempt = [&](const auto& function, const StateDict& inputs, const std::string& run) {
    try {
      StateDict tensors;
      run_once(function, inputs, run, tensors);
      found.merge(tensors);
    } catch (const Error& error) {
      metadata[run] = error.what();
    }
  };
  attempt(lazy, small, "lazy.small");
  attempt(lazy, large, "lazy.large");
  attempt(compiled, small, "compiled.small");
  attempt(compiled, large, "compiled.large");
  metadata["explain"] = compiled.explain();
  save_safetensors(found, folder + "/results.safetensors", metadata);
}

}  // namespace
}  // namespace hagane::parity

int main(int count, char** arguments) {
  if (count == 1) {
    hagane::parity::Scope scope(-1, {});
    scope.run();
    for (const char* expression : scope.expressions) std::cout << expression << '\n';
    return 0;
  }
  hagane::set_num_threads(1);
  for (int number = 0; std::cin >> number;) {
    hagane::parity::run_case(number, arguments[1], arguments[2]);
    std::cout << "done\n" << std::flush;
  }
}
