#include "codegen/report/program_stages.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "codegen/report/fused_ops.h"
#include "codegen/report/source_files.h"

namespace hagane::codegen {
namespace {

using Json = nlohmann::json;
using Space = passes::Placement::Space;

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// For each output, the last node that lies in its memory. Others may lie there before it.
std::vector<ir::NodeId> output_nodes(const Blueprint& blueprint) {
  std::vector<ir::NodeId> nodes(blueprint.graph.outputs.size(), -1);
  for (const passes::PlannedValue& value : blueprint.plan.values) {
    if (value.placement.space == Space::Output)
      nodes[value.placement.index] = std::max(nodes[value.placement.index], value.node);
  }
  return nodes;
}

Json describe_value(const Blueprint& blueprint, const std::vector<ir::NodeId>& outputs, int number) {
  const auto& [graph, plan] = blueprint;
  const passes::PlannedValue& value = plan.values[number];
  Json described = Json::object();
  if (value.node >= 0) described["type"] = to_string(graph.type({value.node}), graph.symbol_names());
  const passes::Placement& placement = value.placement;
  if (placement.space == Space::Input) described["input"] = graph.inputs()[placement.index].name;
  if (placement.space == Space::Output && value.node >= 0 && value.node == outputs[placement.index])
    described["output"] = graph.outputs[placement.index].name;
  return described;
}

Json describe_program(const Blueprint& blueprint) {
  const passes::Plan& plan = blueprint.plan;
  const std::vector<ir::NodeId> outputs = output_nodes(blueprint);
  SourceFiles files;
  Json kernels = Json::array();
  Json values = Json::object();
  for (const passes::Launch& launch : plan.launches) {
    Json ops = Json::array();
    for (const FusedOp& op : fused_ops(plan, launch)) {
      ops.push_back({{"name", op.name},
                     {"place", place(op.origin)},
                     {"line", files.line(op.origin)},
                     {"operands", op.operands},
                     {"loads", op.loads},
                     {"stores", op.stores}});
    }
    kernels.push_back({{"name", name_of({&launch, 1})},
                       {"source", source_of({&launch, 1})},
                       {"band", launch.band ? launch.band->kernels : 0},
                       {"members", launch.bundle ? launch.bundle->members.size() : 0},
                       {"ops", std::move(ops)}});
    for (const int value : launch.values) {
      Json& described = values[std::to_string(value)];
      if (described.is_null()) described = describe_value(blueprint, outputs, value);
    }
  }
  return {{"kernels", std::move(kernels)}, {"values", std::move(values)}};
}

class Timer : public std::enable_shared_from_this<Timer> {
 public:
  Timer(LinkedProgram program, passes::PassLog log, std::string stage)
      : program_(std::move(program)), log_(std::move(log)), stage_(std::move(stage)) {}

  void time(const runtime::WatchedCall& watched, const std::function<void()>& call) {
    if (calls_ >= kReportedCalls || runtime::is_recording() || program_.is_captured(watched)) return call();
    // Writing the report would count towards the time of a program whose branch or loop this one is.
    thread_local std::vector<std::shared_ptr<Timer>> unrecorded;
    thread_local int depth = 0;
    std::vector<double> seconds;
    {
      const struct Nested {
        Nested() { ++depth; }
        ~Nested() { --depth; }
      } nested;
      seconds = program_.on_cpu != nullptr
                    ? program_.on_cpu->time_kernels(watched.arguments)
                    : program_.on_gpu->time_kernels(watched.arguments, watched.arena, watched.stream);
    }
    keep_best(std::move(seconds), watched.arguments.symbols);
    unrecorded.push_back(shared_from_this());
    if (depth > 0) return;
    for (const auto& timer : std::exchange(unrecorded, {})) timer->record();
  }

 private:
  void keep_best(std::vector<double> seconds, std::span<const int64_t> symbols) {
    const std::scoped_lock lock(mutex_);
    if (!best_.empty() && std::ranges::equal(symbols_, symbols))
      std::ranges::transform(seconds, best_, seconds.begin(), std::ranges::min);
    best_ = std::move(seconds);
    symbols_.assign(symbols.begin(), symbols.end());
    ++calls_;
  }

  void record() {
    const std::scoped_lock lock(mutex_);
    try {
      log_.record(stage_, "json", text_of(describe_times()));
    } catch (const Error&) {
      calls_ = kReportedCalls;  // the folder has gone since the compile, which is no fault of this call
    }
    if (calls_ >= kReportedCalls) log_ = {};
  }

  Json describe_times() const {
    Json kernels = Json::array();
    for (int kernel = 0; kernel < std::ssize(best_); ++kernel) {
      const runtime::KernelLabel label =
          best_[kernel] > 0 ? program_.blueprint->label(kernel, symbols_) : runtime::KernelLabel();
      kernels.push_back({{"seconds", best_[kernel]}, {"operations", label.operations}, {"bytes", label.bytes}});
    }
    std::string sizes;
    const std::vector<ir::Symbol>& symbols = program_.blueprint->graph.symbols;
    for (size_t id = 0; id < symbols.size(); ++id) sizes += fmt::format(", {} = {}", symbols[id].name, symbols_[id]);
    return {{"kernels", std::move(kernels)}, {"sizes", sizes}};
  }

  LinkedProgram program_;
  passes::PassLog log_;
  std::string stage_;
  std::atomic<int> calls_ = 0;
  std::mutex mutex_;
  std::vector<int64_t> symbols_;
  std::vector<double> best_;
};

}  // namespace

runtime::Instruments::Wrapper report_program(const LinkedProgram& program, const passes::PassLog& log) {
  static std::atomic<int64_t> programs = 0;
  const int64_t number = ++programs;
  log.record(fmt::format("program {}", number), "json", text_of(describe_program(*program.blueprint)));
  return std::bind_front(&Timer::time, std::make_shared<Timer>(program, log, fmt::format("times {}", number)));
}

}  // namespace hagane::codegen
