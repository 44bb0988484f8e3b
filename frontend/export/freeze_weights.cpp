#include "frontend/export/freeze_weights.h"

#include "codegen/driver.h"
#include "codegen/lower/schedule.h"
#include "ir/onto_inputs.h"
#include "passes/freeze.h"

namespace hagane::detail {
namespace {

/// The outputs of `once`.
std::vector<WeightBytes> fold(const StaticProgram& program, std::span<const int> frozen, const ir::Graph& once,
                              codegen::Carried* to_take) {
  std::vector<WeightBytes> folded;
  if (once.outputs.empty()) return folded;
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  for (const int input : frozen) inputs.push_back(program.weight(input).data());
  for (const ir::Port& port : once.outputs)
    outputs.push_back(folded.emplace_back(allocate_weight(byte_count(once.type(port.value)).constant())).get());
  codegen::compile(once, {}, {.brought = &program.carried, .to_take = to_take}).program->run(inputs, outputs, {});
  return folded;
}

/// `each_call`, with the arguments back that it has no use for.
ir::Graph with_all_arguments(const passes::Frozen& split, const StaticProgram& program) {
  const ir::Graph& graph = split.each_call;
  ir::Graph result;
  result.symbols = graph.symbols;
  for (int input = 0; input < program.arguments(); ++input)
    result.add_input(program.graph.inputs()[input].name, program.input_type(input));

  std::vector<int> positions;
  for (const auto& [name, value] : graph.inputs()) {
    const size_t input = positions.size();
    const bool is_argument = input < split.kept_inputs.size() && split.kept_inputs[input] < program.arguments();
    positions.push_back(is_argument ? split.kept_inputs[input] : static_cast<int>(result.inputs().size()));
    if (!is_argument) result.add_input(name, graph.type(value));
  }
  return onto_inputs(graph, std::move(result), positions);
}

}  // namespace

StaticProgram freeze_weights(StaticProgram program, const std::optional<codegen::Target>& cpu,
                             const passes::PassLog& log, codegen::Carried* to_take) {
  std::vector<int> frozen;
  for (int input = program.arguments(); input < std::ssize(program.graph.inputs()); ++input) {
    if (!program.is_updated(input)) frozen.push_back(input);
  }
  if (frozen.empty()) return program;

  const passes::Frozen split = cpu ? passes::freeze(program.graph, frozen, codegen::panel_widths(*cpu), log)
                                   : passes::freeze_for_gpu(program.graph, frozen, log);
  StaticProgram result = {.graph = with_all_arguments(split, program), .constraints = program.constraints};
  for (const int input : split.kept_inputs) {
    if (input >= program.arguments()) result.weights.push_back(program.weights[input - program.arguments()]);
  }
  std::ranges::move(fold(program, frozen, split.once, to_take), std::back_inserter(result.weights));
  result.carried = std::move(program.carried);
  log.record("frozen", result.graph);
  return result;
}

}  // namespace hagane::detail
