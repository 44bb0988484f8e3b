// A profile's way through its schedule, and the scopes.

#include <atomic>
#include <cstdio>

#include "frontend/core/flush.h"
#include "frontend/dispatch.h"
#include "frontend/files/file.h"
#include "frontend/profiler/timeline.h"

namespace hagane::profiler {
namespace {

using detail::context;

std::atomic<bool> one_is_running = false;

ir::Origin origin_at(std::string_view name, Location where) {
  return {name, where.file_name(), static_cast<int>(where.line())};
}

/// Lazy work has to run on its own side of a boundary. A failure stays with the tensors that it affects.
void run_pending_work() {
  if (context().trace != nullptr || context().scope_depth > 0) return;
  const detail::OpScope scope("profiler", Location());
  detail::flush();
}

enum class Action : uint8_t { None, Warmup, Record, RecordAndSave };

Action action_at(const std::optional<Schedule>& schedule, int64_t step) {
  if (!schedule) return Action::Record;
  const auto [wait, warmup, active, repeat, skip_first] = *schedule;
  const int64_t round = wait + warmup + active;
  step -= skip_first;
  if (step < 0 || (repeat > 0 && step / round >= repeat) || step % round < wait) return Action::None;
  if (step % round < wait + warmup) return Action::Warmup;
  return step % round < round - 1 ? Action::Record : Action::RecordAndSave;
}

void check(const Schedule& schedule, const ir::Origin& origin) {
  constexpr int64_t kMost = int64_t{1} << 60;
  const auto require = [&](std::string_view name, int64_t steps, int64_t least) {
    if (steps < least || steps > kMost) ir::fail(origin, "a schedule's `{}` cannot be {}", name, steps);
  };
  require("wait", schedule.wait, 0);
  require("warmup", schedule.warmup, 0);
  require("active", schedule.active, 1);
  require("repeat", schedule.repeat, 0);
  require("skip_first", schedule.skip_first, 0);
}

void require_untraced(const ir::Origin& origin) {
  if (context().trace != nullptr)
    ir::fail(origin, "a profile is started, stepped and stopped outside compiled functions");
}

}  // namespace

class Profile::State {
 public:
  State(const Profile& owner, ProfileOptions options, const ir::Origin& origin)
      : owner_(owner), options_(std::move(options)) {
    require_untraced(origin);
    if (options_.schedule) check(*options_.schedule, origin);
    if (one_is_running.exchange(true)) ir::fail(origin, "another profile is running; stop it first");
    begin_step();
  }

  int64_t step_num() const { return step_; }

  void step(const ir::Origin& origin) {
    require_untraced(origin);
    if (is_stopped_) ir::fail(origin, "the profile has been stopped");
    const Action ended = end_step();
    ++step_;
    try {
      if (ended == Action::RecordAndSave) save(runtime::stop_recording());
    } catch (...) {
      steps_.clear();
      begin_step();
      throw;
    }
    begin_step();
  }

  void stop(const ir::Origin& origin) {
    if (is_stopped_) return;
    require_untraced(origin);
    const Action ended = end_step();
    is_stopped_ = true;
    const struct Release {
      ~Release() { one_is_running = false; }
    } release;
    const runtime::Recording recording = runtime::stop_recording();
    // A loop that ends each pass with `step` leaves one begun, and nothing in it.
    if (ended >= Action::Record && !(timeline_ && recording.runs.empty())) save(recording);
  }

  const detail::Timeline& timeline(const ir::Origin& origin) const {
    if (timeline_) return *timeline_;
    if (is_stopped_)
      ir::fail(origin, "the profile was stopped in step {}, before its schedule had become active", step_);
    ir::fail(origin, "the profile is still recording; call stop() first");
  }

 private:
  struct Step {
    int64_t number;
    int64_t start;
    int64_t end = 0;
  };

  /// Warm-up steps are recorded too, so that lazy code is cut into the same programs as in the active ones.
  void begin_step() {
    const Action action = action_at(options_.schedule, step_);
    if (action == Action::None) return;
    if (steps_.empty()) {
      run_pending_work();
      runtime::start_recording(options_.profile_memory);
    }
    if (action != Action::Warmup) steps_.push_back({step_, runtime::nanoseconds_now()});
  }

  Action end_step() {
    if (runtime::is_recording()) run_pending_work();
    if (!steps_.empty()) steps_.back().end = runtime::nanoseconds_now();
    return action_at(options_.schedule, step_);
  }

  void save(const runtime::Recording& recording) {
    timeline_ = detail::make_timeline(recording, options_.record_shapes);
    for (const auto& [number, start, end] : std::exchange(steps_, {})) {
      timeline_->steps.push_back({.kind = Event::Kind::Scope,
                                  .name = fmt::format("ProfilerStep#{}", number),
                                  .start = static_cast<double>(start - recording.start) / 1e9,
                                  .time = static_cast<double>(end - start) / 1e9});
    }
    if (options_.on_trace_ready) options_.on_trace_ready(owner_);
  }

  const Profile& owner_;
  ProfileOptions options_;
  int64_t step_ = 0;
  bool is_stopped_ = false;
  std::vector<Step> steps_;  // the active ones of this round
  std::optional<detail::Timeline> timeline_;
};

Profile::Profile(ProfileOptions options, Location where)
    : state_(std::make_unique<State>(*this, std::move(options), origin_at("profile", where))) {}

Profile::~Profile() {
  try {
    const detail::ScopedValue<detail::Trace*> untraced(context().trace, nullptr);
    state_->stop({"profile"});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hagane: while a profile was being destroyed: %s\n", error.what());
  }
}

void Profile::step(Location where) { state_->step(origin_at("step", where)); }

int64_t Profile::step_num() const { return state_->step_num(); }

void Profile::stop(Location where) { state_->stop(origin_at("stop", where)); }

const EventList& Profile::events(Location where) const { return state_->timeline(origin_at("events", where)).events; }

const std::vector<MemorySample>& Profile::memory_timeline(Location where) const {
  return state_->timeline(origin_at("memory_timeline", where)).memory;
}

void Profile::export_chrome_trace(const std::string& path, Location where) const {
  const ir::Origin origin = origin_at("export_chrome_trace", where);
  const std::string trace = chrome_trace(state_->timeline(origin));
  detail::OutputFile file(path, origin);
  file.write(trace);
  file.commit();
}

RecordFunction::RecordFunction(std::string_view name) {
  detail::Context& current = context();
  if (current.trace != nullptr) {
    role_ = Role::Traced;
    outer_ = current.scope_name;
    current.scope_name =
        ir::intern(outer_.empty() ? std::string(name) : fmt::format("{}{}{}", outer_, runtime::kScopeSeparator, name));
  } else if (runtime::is_recording()) {
    role_ = Role::Timed;
    run_pending_work();
    runtime::enter_scope(name);
  }
}

RecordFunction::~RecordFunction() {
  if (role_ == Role::Traced) context().scope_name = outer_;
  if (role_ != Role::Timed) return;
  if (runtime::is_recording()) run_pending_work();
  runtime::leave_scope();
}

}  // namespace hagane::profiler
