#pragma once

#include <vector>

#include "codegen/driver.h"
#include "tools/command/model.h"

namespace hagane::command {

/// The dump that `folder`, or else HAGANE_DUMP, asks for, named after the model's file.
passes::PassLog open_dump(const std::string& folder, const ModelOptions& options);

codegen::Compiled compile(const Model& model, const passes::PassLog& log);

/// A model that is ready to call, with memory for its inputs and outputs.
class CompiledModel {
 public:
  explicit CompiledModel(const ModelOptions& options);

  void call() const { compiled_.program->run(input_addresses_, output_addresses_, model_.symbols); }
  std::vector<double> time_kernels() const {
    return compiled_.program->time_kernels({input_addresses_, output_addresses_, model_.symbols});
  }

  const Model& model() const { return model_; }
  const codegen::Compiled& compiled() const { return compiled_; }
  /// The outputs, then the inputs that a call updates.
  std::vector<const NamedArray*> results() const;

 private:
  Model model_;
  std::vector<NamedArray> inputs_;
  std::vector<NamedArray> outputs_;
  std::vector<void*> input_addresses_;
  std::vector<void*> output_addresses_;
  codegen::Compiled compiled_;
};

}  // namespace hagane::command
