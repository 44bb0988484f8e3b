#include "runtime/cuda/replays.h"

#include <algorithm>

#include "runtime/cuda/allocator.h"
#include "runtime/cuda/context.h"

namespace hagane::runtime::cuda {
namespace {

constexpr int64_t kMaxEntries = 32;
/// Making a graph costs about ten calls. Where addresses repeat only by chance, this bounds the time that is lost.
constexpr int64_t kCallsPerCapture = 128;

}  // namespace

bool Replays::launch(const Arguments& arguments, void* arena, StreamHandle stream, const Enqueue& enqueue) {
  const std::scoped_lock lock(mutex_);
  ++calls_;
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& seen) {
    return seen.arena == arena && std::ranges::equal(seen.symbols, arguments.symbols) &&
           std::ranges::equal(seen.outputs, arguments.outputs) && std::ranges::equal(seen.inputs, arguments.inputs);
  });
  if (entry == entries_.end()) {
    remember(arguments, arena);
    return false;
  }
  entries_.splice(entries_.begin(), entries_, entry);
  if (!entry->graph) {
    if (captures_ >= kMaxEntries + calls_ / kCallsPerCapture) return false;
    ++captures_;
    entry->graph = capture(enqueue);
  }
  driver().graph_launch(entry->graph.get(), stream);
  return true;
}

void Replays::remember(const Arguments& arguments, void* arena) {
  if (std::ssize(entries_) < kMaxEntries) entries_.emplace_back();
  entries_.splice(entries_.begin(), entries_, std::prev(entries_.end()));
  Entry& entry = entries_.front();
  entry.graph.reset();
  entry.inputs.assign(arguments.inputs.begin(), arguments.inputs.end());
  entry.outputs.assign(arguments.outputs.begin(), arguments.outputs.end());
  entry.symbols.assign(arguments.symbols.begin(), arguments.symbols.end());
  entry.arena = arena;
}

std::shared_ptr<OpaqueGraphExec> Replays::capture(const Enqueue& enqueue) const {
  const std::unique_ptr<OpaqueGraph, Result (*)(GraphHandle)> graph(record_graph(device_, enqueue),
                                                                    driver().graph_destroy.unchecked);
  GraphExecHandle instance = nullptr;
  call_with_room(device_, driver().graph_instantiate, &instance, graph.get(), 0);
  return {instance, [&device = device_](GraphExecHandle done) {
            release_on(device, [&] { driver().graph_exec_destroy(done); });  // a launch under way still finishes
          }};
}

}  // namespace hagane::runtime::cuda
