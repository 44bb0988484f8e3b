#include "tools/command/reference.h"

#include <algorithm>

#include "codegen/tune/sample_data.h"
#include "ir/interpreter.h"

namespace hagane::command {
namespace {

std::vector<ir::Array> run_on_cpu(const Model& model, std::span<ir::Array> inputs) {
  std::vector<ir::Array> outputs;
  for (const ir::Port& port : model.graph.outputs) outputs.emplace_back(model.graph.type(port.value), model.symbols);
  const auto addresses = [](std::span<ir::Array> arrays) {
    std::vector<void*> all;
    for (ir::Array& array : arrays) all.push_back(array.bytes().data());
    return all;
  };
  codegen::compile(model.graph, {}).program->run(addresses(inputs), addresses(outputs), model.symbols);
  return outputs;
}

/// A result is no more precise than the least precise value that may have gone into it.
double tolerance_of(const Model& model) {
  double tolerance = model.tf32 ? codegen::tolerance(DType::Float16) : 0;
  for (ir::NodeId id = 0; id < model.graph.size(); ++id)
    tolerance = std::max(tolerance, codegen::tolerance(model.graph.type({id}).dtype));
  return tolerance;
}

}  // namespace

std::vector<ir::Array> expected_results(const CompiledModel& compiled, Reference reference) {
  const Model& model = compiled.model();
  std::vector<ir::Array> inputs;
  for (const NamedArray& input : compiled.inputs())
    std::copy_n(input.data(), input.bytes(), inputs.emplace_back(input.type().dtype, input.sizes()).bytes().data());
  std::vector<ir::Array> results =
      reference == Reference::Cpu ? run_on_cpu(model, inputs) : ir::interpret(model.graph, inputs, model.symbols);
  for (const ir::Update& update : model.graph.updates) results.push_back(inputs[update.input]);
  return results;
}

void verify(const CompiledModel& model, std::span<const ir::Array> expected) {
  const double tolerance = tolerance_of(model.model());
  const std::vector<const NamedArray*> results = model.results();
  int wrong = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const NamedArray& result = *results[i];
    const auto [position, error] = codegen::worst_difference({result.data(), expected[i].bytes().size()},
                                                             expected[i].bytes(), expected[i].dtype());
    if (error == 0) {
      fmt::print("{} is exact\n", result.name());
      continue;
    }
    wrong += error > tolerance;
    fmt::print("{} is {}: its worst error is {:.2g}, where {:g} is allowed: element {} is {}, not {}\n", result.name(),
               error > tolerance ? "WRONG" : "close", error, tolerance, position, result[position],
               expected[i][position]);
  }
  if (wrong > 0)
    ir::fail({"--verify"}, "{} of {} results differ by more than rounding explains", wrong, results.size());
}

}  // namespace hagane::command
