#include <hagane/threads.h>

#include <algorithm>
#include <chrono>

#include "tools/command/compiled_model.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

/// Calls are timed in batches at least this long, so that reading the clock does not count.
constexpr double kShortestBatchSeconds = 200e-6;
constexpr size_t kFewestBatches = 3;

double time_batch(const CompiledModel& model, int64_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t call = 0; call < calls; ++call) model.call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string format_duration(double seconds) {
  if (seconds < 1e-6) return fmt::format("{:.0f} ns", seconds * 1e9);
  if (seconds < 1e-3) return fmt::format("{:.2f} µs", seconds * 1e6);
  if (seconds < 1) return fmt::format("{:.2f} ms", seconds * 1e3);
  return fmt::format("{:.2f} s", seconds);
}

}  // namespace

void bench(const ModelOptions& options, double seconds) {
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
  fmt::print("kernels  {} ({} distinct)\n", compiled.kernels, compiled.new_kernels);
  fmt::print("arena    {} bytes\n", compiled.program->arena_bytes(model.model().symbols));
  fmt::print("compile  {}\n", format_duration(compiled.seconds));
  fmt::print("call     {} median, {} best, over {} calls\n", format_duration(call_times[call_times.size() / 2]),
             format_duration(call_times.front()), calls * std::ssize(call_times));
}

}  // namespace hagane::command
