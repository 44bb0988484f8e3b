#include <hagane/export.h>

#include <mutex>
#include <ostream>
#include <set>

#include "codegen/cpu/jit.h"
#include "frontend/core/executable.h"
#include "frontend/core/flush.h"
#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"
#include "frontend/export/freeze_weights.h"
#include "frontend/export/record_program.h"
#include "frontend/export/saved_program.h"
#include "ir/forks.h"
#include "ir/verifier.h"

namespace hagane {
namespace detail {
namespace {

constexpr size_t kMostCheckedSizes = 4096;

/// A program as it runs on this CPU.
struct Runnable {
  StaticProgram program;
  Executable code;
};

ir::Origin origin_of(std::string_view op, Location where) {
  return {op, where.file_name(), static_cast<int>(where.line())};
}

Runnable make_runnable(StaticProgram program, bool freezing, codegen::Tuning tuning) {
  const passes::PassLog log = codegen::open_dump("", "program");
  log.record("captured", program.graph);
  if (freezing) program = freeze_weights(std::move(program), codegen::cpu::host_target(), log, tuning.to_take);
  tuning.brought = &program.carried;
  Executable code(program.graph, {}, log, tuning);
  program.carried = {};
  return {std::move(program), std::move(code)};
}

/// Whether more has to happen to a call than that its results are computed on the CPU.
bool must_be_recorded(const std::vector<Tensor>& inputs) {
  const Context& here = context();
  if (here.trace != nullptr || here.enclosure != nullptr || here.modes != nullptr || here.in_kernel) return true;
  return std::ranges::any_of(inputs, [&](const Tensor& input) {
    const TensorImpl& tensor = impl_of(input);
    return tensor.storage->device.is_cuda() || tensor.handler || (here.grad_enabled && tensor.base->edge);
  });
}

/// The memory of one call on the CPU. An input that is written goes through a copy, so it may lie anywhere.
class DirectCall {
 public:
  DirectCall(const StaticProgram& program, const std::vector<Tensor>& inputs, std::span<const int64_t> symbols) {
    for (int input = 0; input < std::ssize(inputs); ++input) {
      const Tensor dense = inputs[input].contiguous();
      const TensorImpl& tensor = impl_of(dense);
      std::byte* const data = settle(*tensor.storage) + tensor.layout->offset.constant() * element_size(dense.dtype());
      held_.push_back(tensor.storage->memory);
      sources_.push_back(data);
      if (!program.is_updated(input)) continue;
      const auto fill = [&](std::span<std::byte> bytes) {
        std::copy_n(data, bytes.size(), bytes.data());
        sources_.back() = bytes.data();
      };
      written_.emplace_back(inputs[input], tensor_from_bytes(dense.dtype(), dense.sizes(), fill));
    }
    for (const WeightBytes& weight : program.weights) sources_.push_back(weight.get());
    for (const ir::Port& port : program.graph.outputs) {
      const ir::TensorType type = at_symbols(program.graph.type(port.value), symbols);
      const auto note = [&](std::span<std::byte> bytes) { destinations_.push_back(bytes.data()); };
      outputs_.push_back(tensor_from_bytes(type.dtype, to_sizes(type.shape), note));
    }
  }

  /// It needs no OpScope, so that other threads can go on meanwhile.
  std::vector<Tensor> run(const Executable& code, std::span<const int64_t> symbols, Location where) && {
    code.run(sources_, destinations_, symbols);
    for (const auto& [input, copy] : written_) input.copy_(copy, where);
    return std::move(outputs_);
  }

 private:
  std::vector<std::shared_ptr<Memory>> held_;
  std::vector<void*> sources_;
  std::vector<void*> destinations_;
  std::vector<std::pair<Tensor, Tensor>> written_;
  std::vector<Tensor> outputs_;
};

}  // namespace

struct ProgramState {
  explicit ProgramState(StaticProgram contents) : program(std::move(contents)) {}

  static ProgramState& of(const ExportedProgram& exported) { return *exported.state_; }
  static ExportedProgram wrap(std::shared_ptr<ProgramState> state) { return ExportedProgram(std::move(state)); }

  const Runnable& runnable() {
    const std::scoped_lock lock(mutex);
    if (!compiled) compiled = make_runnable(program, freezing, {});
    return *compiled;
  }

  /// The graph may have come from anywhere. This and the next need an OpScope, whose lock guards what they keep.
  void check_views(const ir::Sizes& symbols) {
    if (checked_sizes.contains(symbols)) return;
    ir::check_sizes(program.graph, symbols);
    if (checked_sizes.size() == kMostCheckedSizes) checked_sizes.clear();
    checked_sizes.insert(symbols);
  }

  std::vector<Tensor> record(const std::vector<Tensor>& inputs, const ir::Shape& sizes) {
    for (const ir::Update& update : program.graph.updates) {
      if (update.input < program.arguments()) continue;
      fail("it writes to its weight {}, so it runs only by itself, on the CPU and without gradients",
           quote(program.graph.inputs()[update.input].name));
    }
    const Device device = context().site.device;
    std::vector<Value>& weights = recorded_weights[device.is_cuda() ? device.index : -1];
    if (weights.empty()) weights = weights_on(device, program);
    return record_program(program, inputs, sizes, weights);
  }

  StaticProgram program;
  bool freezing = true;

  ir::ForkSafeMutex<ir::Section::Long> mutex;
  std::optional<Runnable> compiled;

  std::set<ir::Sizes> checked_sizes;
  std::map<int, std::vector<Value>> recorded_weights;  // by GPU, or -1
};

const StaticProgram& contents_of(const ExportedProgram& program) { return ProgramState::of(program).program; }

ExportedProgram make_exported(StaticProgram program) {
  return ProgramState::wrap(std::make_shared<ProgramState>(std::move(program)));
}

}  // namespace detail

std::vector<Tensor> ExportedProgram::operator()(const std::vector<Tensor>& inputs, Location where) const {
  std::optional<detail::OpScope> scope(std::in_place, "program", where);
  const ir::Shape sizes = bind_sizes(state_->program, inputs);
  ir::Sizes symbols(sizes.size());
  std::ranges::transform(sizes, symbols.begin(), detail::size_hint);
  state_->check_views(symbols);
  if (detail::must_be_recorded(inputs)) return state_->record(inputs, sizes);

  scope.reset();
  const detail::Runnable& runnable = state_->runnable();
  scope.emplace("program", where);
  detail::DirectCall call(runnable.program, inputs, symbols);
  scope.reset();
  return std::move(call).run(runnable.code, symbols, where);
}

std::vector<std::string> ExportedProgram::input_names() const {
  std::vector<std::string> names;
  for (int input = 0; input < state_->program.arguments(); ++input)
    names.push_back(state_->program.graph.inputs()[input].name);
  return names;
}

std::vector<std::string> ExportedProgram::output_names() const {
  std::vector<std::string> names;
  for (const ir::Port& port : state_->program.graph.outputs) names.push_back(port.name);
  return names;
}

StateDict ExportedProgram::weights() const {
  const detail::OpScope scope("weights", Location());
  const detail::StaticProgram& program = state_->program;
  StateDict weights;
  for (int input = program.arguments(); input < std::ssize(program.graph.inputs()); ++input) {
    const auto& [dtype, shape] = program.input_type(input);
    const auto fill = [&](std::span<std::byte> bytes) { std::ranges::copy(program.weight(input), bytes.begin()); };
    weights.emplace(program.graph.inputs()[input].name,
                    detail::tensor_from_bytes(dtype, detail::to_sizes(shape), fill));
  }
  return weights;
}

std::vector<std::string> ExportedProgram::constraints() const {
  std::vector<std::string> texts;
  for (const ir::Constraint& constraint : state_->program.constraints)
    texts.push_back(to_string(constraint, state_->program.graph.symbol_names()));
  return texts;
}

ExportedProgram ExportedProgram::compiled(const ProgramOptions& options, Location where) const {
  codegen::Tuning tuning = {
      .search = options.tuning_seconds > 0, .seconds = options.tuning_seconds, .file = options.tuning_file};
  check_tuning(tuning, detail::origin_of("compiled", where));
  const auto state = std::make_shared<detail::ProgramState>(state_->program);
  state->freezing = options.freezing;
  codegen::Carried found;
  if (tuning.search || !tuning.file.empty()) tuning.to_take = &found;
  state->compiled = detail::make_runnable(state->program, state->freezing, tuning);
  for (const codegen::TuningRecord& record : found.records) state->program.carried.add(record);
  return ExportedProgram(state);
}

void ExportedProgram::save(const std::string& path, const SaveOptions& options, Location where) const {
  detail::StaticProgram program = state_->program;
  codegen::Carried made;
  if (options.kernels) detail::make_runnable(program, state_->freezing, {.to_take = &made});
  program.carried.objects = std::move(made.objects);
  write_program(program, path, detail::origin_of("save", where));
}

std::string to_string(const ExportedProgram& program) { return to_string(detail::contents_of(program)); }

std::ostream& operator<<(std::ostream& stream, const ExportedProgram& program) { return stream << to_string(program); }

ExportedProgram load_program(const std::string& path, const LoadOptions& options, Location where) {
  return make_exported(detail::read_program(path, options.trusted, detail::origin_of("load_program", where)));
}

}  // namespace hagane
