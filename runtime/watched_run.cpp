// A call of a Program that the profiler or a wrapper looks at.

#include "runtime/cuda/program.h"
#include "runtime/instruments.h"
#include "runtime/program.h"

namespace hagane::runtime {
namespace {

void call_through(const Instruments& instruments, const WatchedCall& watched, const std::function<void()>& call) {
  if (instruments.around) {
    instruments.around(watched, call);
  } else {
    call();
  }
}

Recording::Run new_run(const std::shared_ptr<const Instruments>& instruments, const Arguments& arguments, int gpu) {
  return {instruments, {arguments.symbols.begin(), arguments.symbols.end()}, gpu};
}

}  // namespace

void Program::run_watched(const Arguments& arguments) const {
  call_through(*instruments, {arguments}, [&] {
    if (!is_recording()) return run_plainly(arguments);
    Recording::Run run = new_run(instruments, arguments, -1);
    run.kernels.reserve(steps_.size());
    int64_t start = nanoseconds_now();
    run_stepwise(arguments, [&](const Step& step, double /*seconds*/, const std::byte* /*arena*/) {
      run.kernels.push_back({step.kernel, start, nanoseconds_now()});
      start = run.kernels.back().end;
    });
    record(std::move(run));
  });
}

void cuda::Program::run_watched(const Arguments& arguments, void* arena, StreamHandle stream) const {
  call_through(*instruments, {arguments, arena, stream}, [&] {
    const Stream queue = {Device::at(device_), stream};
    if (!is_recording() || queue.is_capturing()) return run_stepwise(arguments, arena, stream, {});
    Recording::Run run = new_run(instruments, arguments, device_);
    run.events = std::make_shared<std::vector<Event>>();
    std::vector<Event>& events = *run.events;
    load();
    events.emplace_back(queue.device, Event::Timing::On).record(queue);
    run_stepwise(arguments, arena, stream, [&](const Step& step) {
      if (run.kernels.empty() || run.kernels.back().number != step.kernel) {
        run.kernels.push_back({step.kernel});
        events.emplace_back(queue.device, Event::Timing::On);
      }
      events.back().record(queue);
    });
    record(std::move(run));
  });
}

}  // namespace hagane::runtime
