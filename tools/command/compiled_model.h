#pragma once

#include <optional>
#include <vector>

#include "codegen/driver.h"
#include "runtime/cuda/allocator.h"
#include "tools/command/model.h"

namespace hagane::command {

/// The dump that `folder`, or else HAGANE_DUMP, asks for, named after the model's file.
passes::PassLog open_dump(const std::string& folder, const ModelOptions& options);

/// For the model's target, with its tuning file. Unless it says otherwise, the model's weights are frozen first.
codegen::Compiled compile(Model& model, const passes::PassLog& log, codegen::Tuning tuning = {});

/// A model that is ready to call, with memory for its inputs and outputs.
class CompiledModel {
 public:
  explicit CompiledModel(const ModelOptions& options) : CompiledModel(load_model(options), options) {}
  CompiledModel(Model model, uint64_t seed, const passes::PassLog& log);

  /// On a GPU, these only queue the work.
  void call() const;
  void replay() const { compiled_.cuda_program->replay(arguments(), arena_, nullptr); }
  void wait() const;
  std::vector<double> time_kernels() const;

  const Model& model() const { return model_; }
  const codegen::Compiled& compiled() const { return compiled_; }
  /// Null on the CPU.
  const runtime::cuda::Device* gpu() const { return stream_ ? &stream_->device : nullptr; }
  int64_t arena_bytes() const;
  /// Until the first call, these are as they were given.
  const std::vector<NamedArray>& inputs() const { return inputs_; }
  /// The outputs, then the inputs that a call updates. It waits for them.
  std::vector<const NamedArray*> results() const;

 private:
  CompiledModel(Model model, const ModelOptions& options)
      : CompiledModel(std::move(model), options.seed, open_dump("", options)) {}

  runtime::Arguments arguments() const { return {input_addresses_, output_addresses_, model_.symbols}; }
  void* allocate_on_gpu(int64_t bytes, const ir::Origin& origin);
  void move_to_gpu();

  Model model_;
  codegen::Compiled compiled_;
  std::vector<NamedArray> inputs_;
  std::vector<NamedArray> outputs_;
  std::vector<void*> input_addresses_;
  std::vector<void*> output_addresses_;

  std::optional<runtime::cuda::Stream> stream_;
  std::vector<runtime::cuda::Allocation> on_gpu_;
  void* arena_ = nullptr;
};

}  // namespace hagane::command
