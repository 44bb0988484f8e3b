#include "passes/memory/order_kernels.h"

#include <algorithm>
#include <set>
#include <utility>

namespace hagane::passes {
namespace {

class Scheduler {
 public:
  explicit Scheduler(KernelGraph& graph)
      : graph_(graph),
        destinations_(find_destinations(graph)),
        readers_(graph.buffers.size()),
        missing_(graph.kernels.size()),
        checks_(static_cast<int>(graph.buffers.size())),
        pending_(graph.buffers.size() + 1),
        waiting_(graph.buffers.size() + 1) {
    for (int id = 0; id < std::ssize(graph.kernels); ++id) {
      holds_.push_back(graph.reads(graph.kernels[id].kernel));
      for (const int buffer : holds_[id]) {
        readers_[buffer].push_back(id);
        if (graph.buffers[buffer].input < 0) ++missing_[id];
      }
      if (graph.kernels[id].kernel.fallible()) holds_[id].push_back(checks_);
      for (const int resource : holds_[id]) ++pending_[resource];
      if (missing_[id] == 0) ready_.insert(id);
    }
  }

  void run() {
    std::vector<FusedKernel> ordered;
    while (!ready_.empty() || !held_back_.empty()) {
      // When all that could run is held back, one of them has to, and will write to other memory.
      const bool forced = ready_.empty();
      const int id = forced ? held_back_.extract(held_back_.begin()).value() : ready_.extract(ready_.begin()).value();
      if (const auto resource = forced ? std::nullopt : obstacle(id)) {
        held_back_.insert(id);
        waiting_[*resource].push_back(id);
        continue;
      }
      retire(id);
      ordered.push_back(std::move(graph_.kernels[id]));
    }
    ir::ensure(ordered.size() == graph_.kernels.size(), "the kernels depend on each other in a cycle");
    graph_.kernels = std::move(ordered);
  }

 private:
  std::optional<int> obstacle(int id) const {
    const auto held_by_others = [&](int resource) {
      return pending_[resource] > std::ranges::count(holds_[id], resource);
    };
    for (const ir::Store& store : graph_.kernels[id].kernel.stores) {
      const int base = graph_.buffers[store.buffer].base;
      const int target = base >= 0 ? base : destinations_[store.buffer];
      if (target >= 0 && held_by_others(target)) return target;
      if (destinations_[store.buffer] >= 0 && held_by_others(checks_)) return checks_;
    }
    return std::nullopt;
  }

  void retire(int id) {
    for (const int resource : holds_[id]) {
      if (--pending_[resource] > 1) continue;
      for (const int waiter : std::exchange(waiting_[resource], {})) {
        if (held_back_.erase(waiter) > 0) ready_.insert(waiter);
      }
    }
    for (const ir::Store& store : graph_.kernels[id].kernel.stores) {
      for (const int reader : readers_[store.buffer]) {
        if (--missing_[reader] == 0) ready_.insert(reader);
      }
    }
  }

  KernelGraph& graph_;
  std::vector<int> destinations_;
  std::vector<std::vector<int>> readers_;
  std::vector<int> missing_;  // for each kernel, how many of the buffers it reads are still to be written

  // A resource is a buffer, held by its readers, or `checks_`, held by the kernels that can fail.
  int checks_;
  std::vector<std::vector<int>> holds_;
  std::vector<int> pending_;
  std::vector<std::vector<int>> waiting_;

  std::set<int> ready_;
  std::set<int> held_back_;
};

}  // namespace

std::vector<int> find_destinations(const KernelGraph& graph) {
  std::vector<int> destinations(graph.buffers.size(), -1);
  for (int last = 0; last < std::ssize(graph.buffers); ++last) {
    const int input = graph.buffers[last].updates;
    if (input < 0) continue;
    std::vector<int> chain = {last};
    int base = graph.buffers[last].base;
    for (; base >= 0 && graph.buffers[base].input < 0 && !graph.buffers[base].escapes() && destinations[base] < 0;
         base = graph.buffers[base].base) {
      chain.push_back(base);
    }
    for (const int buffer : chain) destinations[buffer] = input;
  }
  return destinations;
}

void order_kernels(KernelGraph& graph) { Scheduler(graph).run(); }

}  // namespace hagane::passes
