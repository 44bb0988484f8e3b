#include "tools/command/compiled_model.h"

#include <filesystem>

#include "codegen/cpu/jit.h"
#include "frontend/export/freeze_weights.h"
#include "runtime/cuda/copy.h"

namespace hagane::command {

passes::PassLog open_dump(const std::string& folder, const ModelOptions& options) {
  return codegen::open_dump(folder, std::filesystem::path(options.path).stem().string());
}

codegen::Compiled compile(Model& model, const passes::PassLog& log, codegen::Tuning tuning) {
  const bool is_for_cpu = model.target.kind == Target::Kind::Cpu;
  if (log.enabled()) log.record("captured", "hir", to_string(model.program));
  if (model.freezing) {
    const auto cpu = is_for_cpu ? std::optional(codegen::cpu::host_target()) : std::nullopt;
    model.program = freeze_weights(std::move(model.program), cpu, log, tuning.to_take);
  }
  tuning.file = model.tuning_file;
  tuning.brought = &model.program.carried;
  if (is_for_cpu) return codegen::compile(model.program.graph, log, tuning);
  codegen::gpu::Target target = model.target.gpu();
  target.tf32 = model.tf32;
  return codegen::compile(model.program.graph, target, model.target.device(), log, tuning);
}

CompiledModel::CompiledModel(Model model, uint64_t seed, const passes::PassLog& log)
    : model_(std::move(model)),
      compiled_(compile(model_, log)),
      inputs_(take_inputs(model_, seed)),
      outputs_(allocate_outputs(model_)) {
  for (const NamedArray& input : inputs_) input_addresses_.push_back(input.data());
  for (const NamedArray& output : outputs_) output_addresses_.push_back(output.data());
  if (compiled_.cuda_program) move_to_gpu();
}

void* CompiledModel::allocate_on_gpu(int64_t bytes, const ir::Origin& origin) {
  return on_gpu_.emplace_back(*stream_, bytes, origin).data();
}

void CompiledModel::move_to_gpu() {
  stream_.emplace(runtime::cuda::Stream{runtime::cuda::Device::at(model_.target.device())});
  const auto room_for = [&](const NamedArray& array) {
    return allocate_on_gpu(array.bytes(), {.op = ir::intern(array.name())});
  };
  std::ranges::transform(inputs_, input_addresses_.begin(), room_for);
  std::ranges::transform(outputs_, output_addresses_.begin(), room_for);
  for (size_t i = 0; i < inputs_.size(); ++i)
    copy_to_device(input_addresses_[i], inputs_[i].data(), inputs_[i].bytes(), *stream_);
  arena_ = allocate_on_gpu(arena_bytes(), {.op = "arena"});
}

void CompiledModel::call() const {
  if (stream_) return compiled_.cuda_program->run(arguments(), arena_, nullptr);
  compiled_.program->run(input_addresses_, output_addresses_, model_.symbols);
}

void CompiledModel::wait() const {
  if (stream_) stream_->synchronize();
}

std::vector<double> CompiledModel::time_kernels() const {
  return stream_ ? compiled_.cuda_program->time_kernels(arguments(), arena_, nullptr)
                 : compiled_.program->time_kernels(arguments());
}

int64_t CompiledModel::arena_bytes() const {
  return stream_ ? compiled_.cuda_program->arena_bytes(arguments()) : compiled_.program->arena_bytes(model_.symbols);
}

std::vector<const NamedArray*> CompiledModel::results() const {
  wait();
  std::vector<const NamedArray*> results;
  const auto add = [&](const NamedArray& array, const void* address) {
    if (stream_) copy_to_host(array.data(), address, array.bytes(), *stream_);
    results.push_back(&array);
  };
  for (size_t i = 0; i < outputs_.size(); ++i) add(outputs_[i], output_addresses_[i]);
  for (const ir::Update& update : model_.program.graph.updates)
    add(inputs_[update.input], input_addresses_[update.input]);
  return results;
}

}  // namespace hagane::command
