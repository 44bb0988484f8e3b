#include "runtime/program.h"

#include <hagane/threads.h>

#include <algorithm>
#include <chrono>

#include "runtime/between_steps.h"
#include "runtime/instruments.h"
#include "runtime/invocation.h"
#include "runtime/team_run.h"

namespace hagane::runtime {
namespace {

void run_alone(std::span<const Step> steps, std::span<const int64_t> tasks, Call& call) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (tasks[i] == 0) continue;
    const Call::Launcher launcher = call.bind(steps[i], 0);
    for (int64_t task = 0; task < tasks[i]; ++task) {
      if (const Status status = launcher.run(task); status.check != 0) report_failure(steps[i], status);
    }
    between_steps();
  }
}

int seats_for(int64_t tasks) { return tasks > 1 ? static_cast<int>(std::min<int64_t>(tasks, get_num_threads())) : 1; }

void run_kernels(std::span<const Step> steps, std::span<const int64_t> tasks, Call& call, int seats) {
  if (seats == 1) {
    run_alone(steps, tasks, call);
  } else {
    run_in_team(steps, tasks, call, seats);
  }
}

/// The team breaks up for each invocation, which may throw, and may need the workers itself.
void run_tasks(std::span<const Step> steps, std::span<const int64_t> tasks, Call& call, int seats) {
  if (!call.sizes().has_invocations) return run_kernels(steps, tasks, call, seats);
  Sizes::List left(tasks.begin(), tasks.end());
  int64_t most = 0;
  for (size_t i = 0; i <= steps.size(); ++i) {
    if (i < steps.size() && (!steps[i].invocation || left[i] == 0)) {
      most = std::max(most, left[i]);
      continue;
    }
    if (most > 0) run_kernels(steps.first(i), left, call, std::min(seats, seats_for(std::exchange(most, 0))));
    if (i == steps.size()) return;
    steps[i].invocation->run({call.bind(steps[i], 0).buffers, steps[i].buffers.size()}, call.symbols());
    std::fill_n(left.begin(), i + 1, 0);
  }
}

void run_steps(std::span<const Step> steps, const Sizes& sizes, const Arguments& arguments) {
  const int seats = seats_for(sizes.max_tasks);
  Call call(sizes, arguments, seats);
  run_tasks(steps, sizes.tasks, call, seats);
}

}  // namespace

Program::Program(std::vector<Step> steps, std::vector<ir::Expr> arena_offsets, ir::Expr arena_bytes)
    : steps_(std::move(steps)), arena_offsets_(std::move(arena_offsets)), arena_bytes_(std::move(arena_bytes)) {
  for (int i = 0; i < std::ssize(steps_); ++i) ir::ensure(steps_[i].after <= i, "a step waits for itself");
  if (is_static()) static_sizes_ = evaluate_sizes({});
}

void Program::run(std::span<void* const> inputs, std::span<void* const> outputs,
                  std::span<const int64_t> symbols) const {
  const Arguments arguments{inputs, outputs, symbols};
  if (is_watched(instruments)) [[unlikely]]
    return run_watched(arguments);
  run_plainly(arguments);
}

void Program::run_plainly(const Arguments& arguments) const {
  if (static_sizes_) {
    run_steps(steps_, *static_sizes_, arguments);
  } else {
    run_steps(steps_, evaluate_sizes(arguments.symbols), arguments);
  }
}

void Program::run(const Arguments& arguments, std::span<const int> pauses,
                  const std::function<void(size_t)>& pause) const {
  if (is_watched(instruments)) [[unlikely]] {
    run_watched(arguments);
    for (size_t i = 0; i < pauses.size(); ++i) pause(i);
    return;
  }
  Sizes sizes = static_sizes_ ? *static_sizes_ : evaluate_sizes(arguments.symbols);
  const int seats = seats_for(sizes.max_tasks);
  Call call(sizes, arguments, seats);
  for (size_t i = 0; i <= pauses.size(); ++i) {
    const size_t end = i < pauses.size() ? pauses[i] : steps_.size();
    run_tasks(std::span(steps_).first(end), sizes.tasks, call, seats);
    std::fill_n(sizes.tasks.begin(), end, 0);  // a step without tasks counts as finished
    if (i < pauses.size()) pause(i);
  }
}

void Program::run_stepwise(const Arguments& arguments, const AfterStep& after) const {
  const Sizes sizes = static_sizes_ ? *static_sizes_ : evaluate_sizes(arguments.symbols);
  const int seats = seats_for(sizes.max_tasks);
  Call call(sizes, arguments, seats);
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (sizes.tasks[i] == 0) continue;
    const int team = std::min(seats, seats_for(sizes.tasks[i]));
    std::optional<Step> unwaiting;  // a team would wait for steps that it has not been given
    if (team > 1) unwaiting.emplace(steps_[i]).after = 0;
    const auto start = std::chrono::steady_clock::now();
    run_tasks({unwaiting ? &*unwaiting : &steps_[i], 1}, {&sizes.tasks[i], 1}, call, team);
    after(steps_[i], std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), call.arena());
  }
}

std::vector<double> Program::time_kernels(const Arguments& arguments) const {
  std::vector<double> seconds(steps_.empty() ? 0 : steps_.back().kernel + 1);
  run_stepwise(arguments, [&](const Step& step, double taken, const std::byte*) { seconds[step.kernel] += taken; });
  return seconds;
}

bool Program::is_static() const {
  const auto has_static_sizes = [](const Step& step) {
    return step.tasks.is_constant() && step.scratch_bytes.is_constant();
  };
  return arena_bytes_.is_constant() && std::ranges::all_of(arena_offsets_, &ir::Expr::is_constant) &&
         std::ranges::all_of(steps_, has_static_sizes);
}

Sizes Program::evaluate_sizes(std::span<const int64_t> symbols) const {
  Sizes sizes{.arena_bytes = arena_bytes(symbols)};
  sizes.arena_offsets.reserve(arena_offsets_.size());
  for (const ir::Expr& offset : arena_offsets_) sizes.arena_offsets.push_back(ir::evaluate(offset, symbols));

  sizes.tasks.reserve(steps_.size());
  for (const Step& step : steps_) {
    const int64_t tasks = std::max<int64_t>(ir::evaluate(step.tasks, symbols), 0);
    sizes.tasks.push_back(tasks);
    if (tasks == 0) continue;
    sizes.has_invocations |= step.invocation != nullptr;
    sizes.max_tasks = std::max(sizes.max_tasks, tasks);
    sizes.max_buffers = std::max<int64_t>(sizes.max_buffers, std::ssize(step.buffers));
    sizes.max_scratch_bytes = std::max(sizes.max_scratch_bytes, ir::evaluate(step.scratch_bytes, symbols));
  }
  return sizes;
}

}  // namespace hagane::runtime
