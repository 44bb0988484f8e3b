#include "tools/command/compiled_model.h"

#include <filesystem>

namespace hagane::command {

passes::PassLog open_dump(const std::string& folder, const ModelOptions& options) {
  return codegen::open_dump(folder, std::filesystem::path(options.path).stem().string());
}

codegen::Compiled compile(const Model& model, const passes::PassLog& log) {
  log.record("captured", model.graph);
  return codegen::compile(model.graph, log, {.file = model.tuning_file});
}

CompiledModel::CompiledModel(const ModelOptions& options)
    : model_(load_model(options)),
      inputs_(take_inputs(model_, options.seed)),
      outputs_(allocate_outputs(model_)),
      compiled_(compile(model_, open_dump("", options))) {
  for (const NamedArray& input : inputs_) input_addresses_.push_back(input.data());
  for (const NamedArray& output : outputs_) output_addresses_.push_back(output.data());
}

std::vector<const NamedArray*> CompiledModel::results() const {
  std::vector<const NamedArray*> results;
  for (const NamedArray& output : outputs_) results.push_back(&output);
  for (const ir::Update& update : model_.graph.updates) results.push_back(&inputs_[update.input]);
  return results;
}

}  // namespace hagane::command
