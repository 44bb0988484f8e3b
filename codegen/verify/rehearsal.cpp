#include "codegen/verify/rehearsal.h"

#include <algorithm>

#include "runtime/cuda/allocator.h"

namespace hagane::codegen {
namespace {

using ir::Array;
using Space = passes::Placement::Space;

Array converted(Array array, DType dtype) {
  if (array.dtype() == dtype) return array;
  Array result(dtype, array.sizes());
  for (int64_t i = 0; i < array.count(); ++i) result.set(i, array[i]);
  return result;
}

class Stage {
 public:
  Stage(const LinkedProgram& program, const CallRecord& call)
      : program_(program), graph_(program.blueprint->graph), plan_(program.blueprint->plan), call_(call) {
    for (const Array& input : call.inputs)
      program.write(inputs_.emplace_back(allocate(std::ssize(input.bytes()))), input, call.stream);
    for (size_t i = 0; i < graph_.outputs.size(); ++i)
      outputs_.push_back(allocate(std::ssize(call.results[i].bytes())));
    rehearsal_.last_writers.assign(plan_.values.size(), -1);
    for (int kernel = 0; kernel < std::ssize(plan_.launches); ++kernel) {
      for (const int value : stored_values(plan_.launches[kernel])) {
        if (value >= std::ssize(inputs_)) rehearsal_.last_writers[value] = kernel;
      }
    }
  }

  Rehearsal run() && {
    const runtime::Arguments arguments = {inputs_, outputs_, call_.symbols};
    if (program_.on_cpu != nullptr) {
      program_.on_cpu->run_stepwise(arguments, [&](const runtime::Step& step, double, const std::byte* arena) {
        keep_values(step.kernel, arena);
      });
    } else {
      std::byte* const arena = allocate(program_.on_gpu->arena_bytes(arguments));
      program_.on_gpu->run_stepwise(arguments, arena, call_.stream,
                                    [&](const runtime::cuda::Step& step) { keep_values(step.kernel, arena); });
    }
    std::vector<void*> homes = outputs_;
    for (const ir::Update& update : graph_.updates) homes.push_back(inputs_[update.input]);
    rehearsal_.results = call_.results;
    for (size_t i = 0; i < homes.size(); ++i) program_.read(rehearsal_.results[i], homes[i], call_.stream);
    return std::move(rehearsal_);
  }

 private:
  std::byte* allocate(int64_t bytes) {
    constexpr ir::Origin kOrigin = {.op = "verify"};
    return program_.on_cpu != nullptr ? on_cpu_.emplace_back(bytes, kOrigin).data()
                                      : on_gpu_.emplace_back(program_.stream(call_.stream), bytes, kOrigin).data();
  }

  const void* address_of(const passes::Placement& placement, const std::byte* arena) const {
    if (placement.space == Space::Arena) return arena + evaluate(placement.offset, call_.symbols);
    return (placement.space == Space::Input ? inputs_ : outputs_)[placement.index];
  }

  /// A kernel may take several steps, and what the last of them leaves stays.
  void keep_values(int last, const std::byte* arena) {
    for (int kernel = program_.blueprint->first_of_step(last); kernel <= last; ++kernel) {
      const passes::Launch& launch = plan_.launches[kernel];
      for (const int value : stored_values(launch)) {
        const passes::PlannedValue& planned = plan_.values[value];
        if (planned.node < 0 || planned.placement.space == Space::Band || rehearsal_.last_writers[value] != kernel)
          continue;
        const ir::TensorType& type = graph_.type({planned.node});
        const size_t buffer =
            (std::ranges::find(launch.values, value) - launch.values.begin()) % launch.kernel.buffers.size();
        Array stored({launch.kernel.buffers[buffer], type.shape}, call_.symbols);
        program_.read(stored, address_of(planned.placement, arena), call_.stream);
        rehearsal_.values[value] = converted(std::move(stored), type.dtype);
      }
    }
  }

  const LinkedProgram& program_;
  const ir::Graph& graph_;
  const passes::Plan& plan_;
  const CallRecord& call_;
  std::vector<runtime::Allocation> on_cpu_;
  std::vector<runtime::cuda::Allocation> on_gpu_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  Rehearsal rehearsal_;
};

}  // namespace

Rehearsal rehearse(const LinkedProgram& program, const CallRecord& call) { return Stage(program, call).run(); }

}  // namespace hagane::codegen
