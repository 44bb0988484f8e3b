#include "tools/command/reference.h"

#include <algorithm>

#include "codegen/tune/sample_data.h"
#include "codegen/verify/find_fault.h"
#include "codegen/verify/verify.h"
#include "ir/interpreter.h"

namespace hagane::command {
namespace {

std::vector<ir::Array> run_on_cpu(const Model& model, std::span<ir::Array> inputs) {
  std::vector<ir::Array> outputs;
  for (const ir::Port& port : model.program.graph.outputs)
    outputs.emplace_back(model.program.graph.type(port.value), model.symbols);
  const auto addresses = [](std::span<ir::Array> arrays) {
    std::vector<void*> all;
    for (ir::Array& array : arrays) all.push_back(array.bytes().data());
    return all;
  };
  codegen::compile(model.program.graph, {}).program->run(addresses(inputs), addresses(outputs), model.symbols);
  return outputs;
}

ir::Array copy_of(const NamedArray& array) {
  ir::Array copy(array.type().dtype, array.sizes());
  std::copy_n(array.data(), array.bytes(), copy.bytes().data());
  return copy;
}

std::string find_cause(const CompiledModel& compiled, std::vector<ir::Array> inputs,
                       std::span<const NamedArray* const> results) {
  const Model& model = compiled.model();
  const auto& code = compiled.compiled();
  codegen::CallRecord call = {.inputs = std::move(inputs), .symbols = model.symbols};
  for (const NamedArray* result : results) call.results.push_back(copy_of(*result));
  const ir::Latitude latitude = {compiled.gpu() != nullptr, model.tf32};
  const std::string fault =
      find_fault({code.blueprint, code.program.get(), code.cuda_program.get(), latitude}, model.program.graph, call);
  return fault.empty() ? "no kernel is at fault, since another order of summation can explain that" : fault;
}

}  // namespace

Expected expect(const CompiledModel& compiled, Reference reference) {
  const Model& model = compiled.model();
  std::vector<ir::Array> given;
  std::ranges::transform(compiled.inputs(), std::back_inserter(given), copy_of);
  std::vector<ir::Array> inputs = given;
  std::vector<ir::Array> results = reference == Reference::Cpu
                                       ? run_on_cpu(model, inputs)
                                       : ir::interpret(model.program.graph, inputs, model.symbols);
  for (const ir::Update& update : model.program.graph.updates) results.push_back(inputs[update.input]);
  return {reference, std::move(given), std::move(results)};
}

void verify(const CompiledModel& model, Expected call) {
  const std::vector<ir::Array>& expected = call.results;
  const double tolerance = codegen::tolerance_of(model.model().program.graph, model.model().tf32);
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
  if (wrong == 0) return;
  const std::string cause =
      call.reference == Reference::Interpreter ? ": " + find_cause(model, std::move(call.inputs), results) : "";
  ir::fail({"--verify"}, "{} of {} results differ by more than is allowed{}", wrong, results.size(), cause);
}

}  // namespace hagane::command
