#include "tests/support/guarded_run.h"

#include <algorithm>
#include <deque>
#include <map>

#include "codegen/blueprint.h"
#include "tests/support/guarded_buffer.h"

namespace hagane::testing {
namespace {

using Guard = GuardedBuffer::Guard;
using Space = passes::Placement::Space;

constexpr std::byte kRubbish{0x5b};

/// The memory of one call. What is not given starts out full of rubbish.
class GuardedCall {
 public:
  GuardedCall(const codegen::Compiled& compiled, const std::vector<ir::Array>& inputs, const ir::Sizes& symbols,
              Guard guard)
      : program_(*compiled.program), plan_(compiled.blueprint->plan), symbols_(symbols), guard_(guard) {
    const ir::Graph& graph = compiled.blueprint->graph;
    for (const ir::Port& output : graph.outputs) {
      std::ranges::fill(results_.emplace_back(graph.type(output.value), symbols).bytes(), kRubbish);
      outputs_.push_back(allocate(results_.back().bytes()));
    }
    for (const ir::Array& input : inputs) inputs_.push_back(allocate(results_.emplace_back(input).bytes()));
  }

  std::vector<ir::Array> run() && {
    program_.run(inputs_, outputs_, symbols_);
    return take_results();
  }

  std::vector<ir::Array> run_without_arena() && {
    for (const runtime::Step& step : program_.steps()) {
      const int64_t tasks = evaluate(step.tasks, symbols_);
      if (tasks <= 0) continue;
      std::byte* const scratch = allocate(runtime::align_up(evaluate(step.scratch_bytes, symbols_)));
      const std::vector<void*> buffers = buffers_of(step, scratch);
      const runtime::Call::Launcher launcher = {step.function,  step.band.get(), step.bundle.get(),
                                                buffers.data(), symbols_.data(), scratch};
      for (int64_t task = 0; task < tasks; ++task) ir::ensure(launcher.run(task).check == 0, "a check fails anew");
    }
    return take_results();
  }

 private:
  std::byte* allocate(std::span<const std::byte> content) {
    return memory_.emplace_back(content, guard_).bytes().data();
  }
  std::byte* allocate(int64_t bytes) { return allocate(std::vector(bytes, kRubbish)); }

  /// Those of a band are its launches', one after the other.
  std::vector<void*> buffers_of(const runtime::Step& step, std::byte* scratch) {
    int first = step.kernel;
    while (step.band && !plan_.launches[first].band) --first;
    std::vector<void*> buffers;
    for (const passes::Launch& launch : std::span(plan_.launches).subspan(first, step.kernel + 1 - first)) {
      for (size_t i = 0; i < launch.buffers.size(); ++i)
        buffers.push_back(address_of(launch.buffers[i], plan_.values[launch.values[i]], scratch));
    }
    return buffers;
  }

  void* address_of(const passes::Placement& placement, const passes::PlannedValue& value, std::byte* scratch) {
    if (placement.space == Space::Input) return inputs_[placement.index];
    if (placement.space == Space::Output) return outputs_[placement.index];
    if (placement.space == Space::Band) return scratch + evaluate(placement.offset, symbols_);
    std::byte*& start = intermediates_[value.owner];
    if (start == nullptr) start = allocate(evaluate(value.bytes, symbols_));
    return start + evaluate(placement.offset - value.placement.offset, symbols_);
  }

  std::vector<ir::Array> take_results() {
    ir::ensure(std::ranges::all_of(memory_, &GuardedBuffer::canaries_alive), "a kernel wrote outside its buffer");
    for (size_t i = 0; i < results_.size(); ++i) std::ranges::copy(memory_[i].bytes(), results_[i].bytes().begin());
    return std::move(results_);
  }

  const runtime::Program& program_;
  const passes::Plan& plan_;
  const ir::Sizes& symbols_;
  Guard guard_;
  std::vector<ir::Array> results_;
  std::deque<GuardedBuffer> memory_;  // that of the results comes first
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  std::map<int, std::byte*> intermediates_;  // by owner
};

}  // namespace

std::vector<ir::Array> run_guarded(const codegen::Compiled& compiled, const std::vector<ir::Array>& inputs,
                                   const ir::Sizes& symbols) {
  std::vector<ir::Array> results = GuardedCall(compiled, inputs, symbols, Guard::End).run();
  const auto invokes = [](const runtime::Step& step) { return step.invocation != nullptr; };
  if (std::ranges::any_of(compiled.program->steps(), invokes)) return results;
  for (const Guard guard : {Guard::End, Guard::Start}) {
    ir::ensure(GuardedCall(compiled, inputs, symbols, guard).run_without_arena() == results,
               "the results differ with each buffer in memory of its own");
  }
  return results;
}

}  // namespace hagane::testing
