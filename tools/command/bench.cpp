#include <hagane/threads.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>

#include "codegen/blueprint.h"
#include "codegen/duration.h"
#include "codegen/work.h"
#include "tools/command/compiled_model.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

using codegen::format_duration;
using Clock = std::chrono::steady_clock;
using Call = void (CompiledModel::*)() const;

/// Calls are timed in batches at least this long, so that neither reading the clock nor waiting for a GPU counts.
constexpr double kShortestBatchSeconds = 200e-6;
constexpr double kShortestGpuBatchSeconds = 2e-3;
constexpr size_t kFewestBatches = 3;
/// More than the host needs to queue a kernel and its event.
constexpr double kQueueingSeconds = 20e-6;
constexpr int kMostCallsAhead = 32;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

struct Timing {
  double median;
  double best;
  int64_t calls;
};

Timing time_calls(const CompiledModel& model, Call call, double seconds) {
  const auto time_batch = [&](int64_t calls) {
    const auto start = Clock::now();
    for (int64_t i = 0; i < calls; ++i) (model.*call)();
    model.wait();
    return seconds_since(start);
  };
  time_batch(model.gpu() ? 2 : 1);  // touches the memory, and starts the threads or makes the CUDA graph
  int64_t calls = 1;
  while (time_batch(calls) < (model.gpu() ? kShortestGpuBatchSeconds : kShortestBatchSeconds)) calls *= 2;

  std::vector<double> times;
  for (double spent = 0; spent < seconds || times.size() < kFewestBatches;) {
    const double batch = time_batch(calls);
    times.push_back(batch / static_cast<double>(calls));
    spent += batch;
  }
  std::ranges::sort(times);
  return {times[times.size() / 2], times.front(), calls * std::ssize(times)};
}

/// What a call costs the host, while the GPU's queue has room.
double time_queueing(const CompiledModel& model, Call call) {
  double best = 1e9;
  for (size_t i = 0; i < kFewestBatches; ++i) {
    const auto start = Clock::now();
    (model.*call)();
    best = std::min(best, seconds_since(start));
    model.wait();
  }
  return best;
}

/// Gives the best time.
double print_calls(std::string_view title, const CompiledModel& model, Call call, double seconds) {
  const auto [median, best, calls] = time_calls(model, call, seconds);
  fmt::print("{:8} {} median, {} best, over {} calls{}\n", title, format_duration(median), format_duration(best), calls,
             model.gpu() ? fmt::format("; {} to queue", format_duration(time_queueing(model, call))) : "");
  return best;
}

/// The best time of each kernel. A GPU is first given other work, or it would wait for the host between kernels.
std::vector<double> time_kernels(const CompiledModel& model, double call_seconds, double seconds) {
  const double queueing = kQueueingSeconds * model.compiled().kernels;
  const int ahead = model.gpu() ? static_cast<int>(std::min<double>(1 + queueing / call_seconds, kMostCallsAhead)) : 0;
  const auto once = [&] {
    for (int i = 0; i < ahead; ++i) model.replay();
    return model.time_kernels();
  };
  const auto start = Clock::now();
  std::vector<double> best = once();
  while (seconds_since(start) < seconds) std::ranges::transform(best, once(), best.begin(), std::ranges::min);
  return best;
}

std::string billions_a_second(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? fmt::format("{:.0f}", amount / seconds / 1e9) : "-";
}

/// " [cuBLASLt and 1 more]", unless it is a single launch of ours.
std::string describe_steps(const CompiledModel& model, int kernel) {
  int64_t launches = 0;
  bool calls_library = false;
  const std::span symbols = model.model().symbols;
  for (const runtime::cuda::Step& step : model.compiled().cuda_program->steps()) {
    if (step.kernel != kernel) continue;
    if (!step.members.empty()) return fmt::format(" [{} members]", step.members.size());
    if (const auto* const launch = std::get_if<runtime::cuda::Launch>(&step.work)) {
      if (evaluate(launch->blocks, symbols) > 0) launches += evaluate(launch->rounds, symbols);
    } else if (const auto* const matmul = std::get_if<runtime::cuda::Matmul>(&step.work)) {
      calls_library |= evaluate(matmul->batches, symbols) > 0;
    }
  }
  if (calls_library) return launches > 0 ? fmt::format(" [cuBLASLt and {} more]", launches) : " [cuBLASLt]";
  return launches > 1 ? fmt::format(" [in {} steps]", launches) : "";
}

/// One line for each distinct kernel, the dearest first.
void print_kernels(const CompiledModel& model, const std::vector<double>& times) {
  struct Entry {
    int first;
    int launches = 0;
    double seconds = 0;
    codegen::Work work = {};
  };
  const passes::Plan& plan = model.compiled().blueprint->plan;
  std::map<std::string, Entry> by_text;
  for (int i = 0; i < std::ssize(times); ++i) {
    Entry& entry = by_text.try_emplace(to_string(plan.launches[i].kernel, false), Entry{i}).first->second;
    ++entry.launches;
    entry.seconds += times[i];
    if (model.gpu()) entry.work += codegen::work_of(plan, i, plan.hints);
  }
  std::vector<std::pair<std::string, Entry>> entries(by_text.begin(), by_text.end());
  std::ranges::sort(entries, std::greater(), [](const auto& it) { return it.second.seconds; });

  const double total = std::reduce(times.begin(), times.end());
  fmt::print("\nkernel  share  launches  best time{}\n", model.gpu() ? "   GB/s  GFLOP/s" : "");
  for (const auto& [text, entry] : entries) {
    const double seconds = entry.seconds / entry.launches;
    std::string rest = text.substr(0, text.find(" {"));
    if (model.gpu()) {
      const auto [bytes, operations] = entry.work;
      rest = fmt::format("{:>5}  {:>7}  {}{}", billions_a_second(bytes, entry.seconds),
                         billions_a_second(operations, entry.seconds), rest, describe_steps(model, entry.first));
    }
    fmt::print("{:6}  {:4.1f}%  {:8}  {:>9}  {}\n", entry.first, total > 0 ? 100 * entry.seconds / total : 0,
               entry.launches, format_duration(seconds), rest);
  }
  fmt::print("   all  {:>26}\n", format_duration(total));
}

}  // namespace

void bench(const ModelOptions& options, double seconds, bool by_kernel) {
  const CompiledModel model(options);
  const codegen::Compiled& compiled = model.compiled();
  if (!model.model().symbols.empty()) fmt::print("sizes    {}\n", describe_symbols(model.model()));
  if (model.gpu()) {
    fmt::print("device   cuda:{}, {}\n", model.gpu()->index, model.gpu()->name);
  } else {
    fmt::print("threads  {}\n", get_num_threads());
  }
  fmt::print("kernels  {} ({} distinct)\n", compiled.kernels, compiled.distinct_kernels);
  if (!options.tuning_file.empty() || !model.model().program.carried.records.empty())
    fmt::print("tuned    {}\n", compiled.tuned_kernels);
  fmt::print("arena    {} bytes\n", model.arena_bytes());
  fmt::print("compile  {} ({} new, {} from disk)\n", format_duration(compiled.seconds), compiled.new_kernels,
             compiled.disk_kernels);
  double best = print_calls("call", model, &CompiledModel::call, seconds);
  if (model.gpu()) best = print_calls("replay", model, &CompiledModel::replay, seconds);
  if (by_kernel) print_kernels(model, time_kernels(model, best, seconds));
}

}  // namespace hagane::command
