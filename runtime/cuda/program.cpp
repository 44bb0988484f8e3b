#include "runtime/cuda/program.h"

#include <algorithm>

#include "runtime/cuda/copy.h"
#include "runtime/cuda/failure.h"
#include "runtime/cuda/replays.h"
#include "runtime/cuda/sized_steps.h"
#include "runtime/instruments.h"

namespace hagane::runtime::cuda {
namespace {

constexpr size_t kMaxSizes = 8;

int64_t aligned(int64_t bytes) {
  return (bytes + Program::kArenaAlignment - 1) / Program::kArenaAlignment * Program::kArenaAlignment;
}

/// Calls `visit(port, is_input, index, bytes)` for each buffer that the kernels cannot take where it is.
template <class Visit>
void for_each_misaligned(const MemoryPlan& memory, const Arguments& arguments, const Visit& visit) {
  ir::ensure(arguments.inputs.size() == memory.inputs.size() && arguments.outputs.size() == memory.outputs.size(),
             "a program was given the wrong number of buffers");
  for (const bool is_input : {true, false}) {
    const std::span ports = is_input ? memory.inputs : memory.outputs;
    const std::span addresses = is_input ? arguments.inputs : arguments.outputs;
    for (size_t i = 0; i < ports.size(); ++i) {
      if ((reinterpret_cast<uintptr_t>(addresses[i]) & (ports[i].alignment - 1)) != 0)
        visit(ports[i], is_input, i, evaluate(ports[i].bytes, arguments.symbols));
    }
  }
}

}  // namespace

/// The arena holds the planned buffers, then cuBLASLt's workspace, and then the aligned copies.
class Program::Loaded {
 public:
  explicit Loaded(const Program& program) : program_(program), device_(Device::at(program.device_)), replays_(device_) {
    const DeviceScope scope(device_);
    status_address(device_);
    for (const Step& step : program.steps_) steps_.emplace_back(device_, step);
  }

  const Device& device() const { return device_; }
  Replays& replays() { return replays_; }

  /// What comes first in any call. It gives the steps at these symbols.
  std::shared_ptr<const SizedSteps> begin_call(std::span<const int64_t> symbols, const Stream& stream) {
    if (stream.is_capturing()) {
      keep_code();
    } else {
      throw_if_reported(device_);
    }
    return at(symbols);
  }

  void enqueue(const SizedSteps& steps, const Arguments& arguments, void* arena, const Stream& stream,
               const std::function<void(const Step&)>& after = {}) const {
    ir::ensure(reinterpret_cast<uintptr_t>(arena) % kArenaAlignment == 0, "an arena is not aligned");
    const MemoryPlan& memory = program_.memory_;
    std::byte* const start = static_cast<std::byte*>(arena);
    std::byte* const workspace = start + aligned(evaluate(memory.arena_bytes, arguments.symbols));
    SizedSteps::Addresses addresses = {arguments.inputs, arguments.outputs, start, workspace};

    std::vector<void*> inputs;
    std::vector<void*> outputs;
    std::byte* spare = workspace + program_.workspace_bytes_;
    for_each_misaligned(memory, arguments, [&](const Port& /*port*/, bool is_input, size_t i, int64_t bytes) {
      std::span<void* const>& given = is_input ? addresses.inputs : addresses.outputs;
      std::vector<void*>& changed = is_input ? inputs : outputs;
      if (changed.empty()) changed.assign(given.begin(), given.end());
      if (is_input) copy_on_device(spare, given[i], bytes, stream);
      changed[i] = std::exchange(spare, spare + aligned(bytes));
      given = changed;
    });

    steps.enqueue(addresses, stream.handle, after);

    if (inputs.empty() && outputs.empty()) return;
    for_each_misaligned(memory, arguments, [&](const Port& port, bool is_input, size_t i, int64_t bytes) {
      if (port.is_written)
        copy_on_device((is_input ? arguments.inputs : arguments.outputs)[i], (is_input ? inputs : outputs)[i], bytes,
                       stream);
    });
  }

 private:
  /// The user's graph may outlive the Program.
  void keep_code() const {
    for (const LoadedStep& step : steps_) {
      if (step.module) step.module->keep();
    }
  }

  std::shared_ptr<const SizedSteps> at(std::span<const int64_t> symbols) {
    const std::scoped_lock lock(mutex_);
    auto found =
        std::ranges::find_if(sizes_, [&](const auto& sized) { return std::ranges::equal(sized->symbols(), symbols); });
    if (found == sizes_.end()) {
      auto sized = std::make_shared<const SizedSteps>(device_, steps_, program_.memory_.arena_offsets, symbols);
      if (sizes_.size() == kMaxSizes) sizes_.pop_back();
      found = sizes_.insert(sizes_.end(), std::move(sized));
    }
    std::rotate(sizes_.begin(), found, found + 1);
    return sizes_.front();
  }

  const Program& program_;
  const Device& device_;
  std::vector<LoadedStep> steps_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const SizedSteps>> sizes_;  // the one used last comes first
  Replays replays_;
};

Program::Program(int device, std::vector<Step> steps, MemoryPlan memory)
    : device_(device), steps_(std::move(steps)), memory_(std::move(memory)) {
  const auto is_matmul = [](const Step& step) { return std::holds_alternative<Matmul>(step.work); };
  if (std::ranges::any_of(steps_, is_matmul)) workspace_bytes_ = MatmulCall::kWorkspaceBytes;
}

Program::~Program() = default;

Program::Loaded& Program::loaded() const {
  if (!is_loaded_.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(loading_);
    if (!loaded_) loaded_ = std::make_unique<Loaded>(*this);
    is_loaded_.store(true, std::memory_order_release);
  }
  return *loaded_;
}

void Program::load() const { loaded(); }

int64_t Program::arena_bytes(std::span<const int64_t> symbols) const {
  return aligned(evaluate(memory_.arena_bytes, symbols)) + workspace_bytes_;
}

int64_t Program::arena_bytes(const Arguments& arguments) const {
  int64_t total = arena_bytes(arguments.symbols);
  for_each_misaligned(memory_, arguments, [&](const Port&, bool, size_t, int64_t bytes) { total += aligned(bytes); });
  return total;
}

void Program::run(const Arguments& arguments, void* arena, StreamHandle stream) const {
  if (is_watched(instruments)) [[unlikely]]
    return run_watched(arguments, arena, stream);
  run_stepwise(arguments, arena, stream, {});
}

void Program::run_stepwise(const Arguments& arguments, void* arena, StreamHandle stream,
                           const std::function<void(const Step&)>& after) const {
  Loaded& state = loaded();
  const DeviceScope scope(state.device());
  const Stream queue = {state.device(), stream};
  state.enqueue(*state.begin_call(arguments.symbols, queue), arguments, arena, queue, after);
}

void Program::replay(const Arguments& arguments, void* arena, StreamHandle stream) const {
  if (is_watched(instruments)) [[unlikely]]
    return run_watched(arguments, arena, stream);
  Loaded& state = loaded();
  const DeviceScope scope(state.device());
  const Stream queue = {state.device(), stream};
  const std::shared_ptr<const SizedSteps> sized = state.begin_call(arguments.symbols, queue);
  const auto enqueue = [&](StreamHandle into) { state.enqueue(*sized, arguments, arena, {state.device(), into}); };
  const bool may_replay = sized->launches() > 1 && !sized->needs_host() && !queue.is_capturing();
  if (!may_replay || !state.replays().launch(arguments, arena, stream, std::cref(enqueue))) enqueue(stream);
}

std::vector<double> Program::time_kernels(const Arguments& arguments, void* arena, StreamHandle stream) const {
  Loaded& state = loaded();
  const DeviceScope scope(state.device());
  const Stream queue = {state.device(), stream};
  const std::shared_ptr<const SizedSteps> sized = state.begin_call(arguments.symbols, queue);

  std::vector<Event> events;
  for (size_t i = 0; i <= steps_.size(); ++i) events.emplace_back(state.device(), Event::Timing::On);
  std::vector<int> kernels;
  events.front().record(queue);
  state.enqueue(*sized, arguments, arena, queue, [&](const Step& step) {
    kernels.push_back(step.kernel);
    events[kernels.size()].record(queue);
  });
  queue.synchronize();

  std::vector<double> seconds(steps_.empty() ? 0 : steps_.back().kernel + 1);
  for (size_t i = 0; i < kernels.size(); ++i) seconds[kernels[i]] += events[i + 1].seconds_since(events[i]);
  return seconds;
}

}  // namespace hagane::runtime::cuda
