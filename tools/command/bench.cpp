#include <hagane/threads.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>

#include "codegen/duration.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "tools/command/compiled_model.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

using codegen::format_duration;

/// Calls are timed in batches at least this long, so that reading the clock does not count.
constexpr double kShortestBatchSeconds = 200e-6;
constexpr size_t kFewestBatches = 3;

double time_batch(const CompiledModel& model, int64_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t call = 0; call < calls; ++call) model.call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The best time of each kernel.
std::vector<double> time_kernels(const CompiledModel& model, double seconds) {
  std::vector<double> best = model.time_kernels();
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < end) {
    std::ranges::transform(best, model.time_kernels(), best.begin(), std::ranges::min);
  }
  return best;
}

/// One line for each distinct kernel, the dearest first.
void print_kernels(const CompiledModel& model, double seconds) {
  struct Entry {
    size_t first;
    int launches = 0;
    double seconds = 0;
  };
  const std::vector<double> times = time_kernels(model, seconds);
  const passes::Plan plan = passes::plan(passes::optimize(model.model().graph, {}));
  std::map<std::string, Entry> by_text;
  for (size_t i = 0; i < times.size(); ++i) {
    Entry& entry = by_text.try_emplace(to_string(plan.launches[i].kernel, false), Entry{i}).first->second;
    ++entry.launches;
    entry.seconds += times[i];
  }
  std::vector<std::pair<std::string, Entry>> entries(by_text.begin(), by_text.end());
  std::ranges::sort(entries, std::greater(), [](const auto& it) { return it.second.seconds; });

  const double total = std::reduce(times.begin(), times.end());
  fmt::print("\nkernel  share  launches  best time\n");
  for (const auto& [text, entry] : entries) {
    fmt::print("{:6}  {:4.1f}%  {:8}  {:>9}  {}\n", entry.first, 100 * entry.seconds / total, entry.launches,
               format_duration(entry.seconds / entry.launches), text.substr(0, text.find(" {")));
  }
  fmt::print("   all  {:>26}\n", format_duration(total));
}

}  // namespace

void bench(const ModelOptions& options, double seconds, bool by_kernel) {
  const CompiledModel model(options);
  model.call();  // touches the memory, and starts the threads
  int64_t calls = 1;
  while (time_batch(model, calls) < kShortestBatchSeconds) calls *= 2;

  std::vector<double> call_times;
  for (double spent = 0; spent < seconds || call_times.size() < kFewestBatches;) {
    const double batch = time_batch(model, calls);
    call_times.push_back(batch / static_cast<double>(calls));
    spent += batch;
  }
  std::ranges::sort(call_times);

  const codegen::Compiled& compiled = model.compiled();
  if (!model.model().symbols.empty()) fmt::print("sizes    {}\n", describe_symbols(model.model()));
  fmt::print("threads  {}\n", get_num_threads());
  fmt::print("kernels  {} ({} distinct)\n", compiled.kernels, compiled.distinct_kernels);
  if (!options.tuning_file.empty()) fmt::print("tuned    {}\n", compiled.tuned_kernels);
  fmt::print("arena    {} bytes\n", compiled.program->arena_bytes(model.model().symbols));
  fmt::print("compile  {} ({} new, {} from disk)\n", format_duration(compiled.seconds), compiled.new_kernels,
             compiled.disk_kernels);
  fmt::print("call     {} median, {} best, over {} calls\n", format_duration(call_times[call_times.size() / 2]),
             format_duration(call_times.front()), calls * std::ssize(call_times));
  if (by_kernel) print_kernels(model, seconds);
}

}  // namespace hagane::command
