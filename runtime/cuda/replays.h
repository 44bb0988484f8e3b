#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/call.h"
#include "runtime/cuda/device.h"

namespace hagane::runtime::cuda {

/// The CUDA graphs of one Program. A graph holds addresses and sizes, so there is one for each set of them that has
/// come twice. Caching allocators make a loop repeat a few such sets, and so nothing is ever copied to a fixed place.
class Replays {
 public:
  using Enqueue = std::function<void(StreamHandle stream)>;

  explicit Replays(const Device& device) : device_(device) {}

  /// Launches the graph of what `enqueue` does with these arguments, or else gives false and does nothing. The
  /// device's context is current.
  bool launch(const Arguments& arguments, void* arena, StreamHandle stream, const Enqueue& enqueue);

 private:
  struct Entry {
    std::vector<void*> inputs;
    std::vector<void*> outputs;
    std::vector<int64_t> symbols;
    void* arena = nullptr;
    std::shared_ptr<OpaqueGraphExec> graph;
  };

  void remember(const Arguments& arguments, void* arena);
  std::shared_ptr<OpaqueGraphExec> capture(const Enqueue& enqueue) const;

  const Device& device_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the one used last comes first
  int64_t captures_ = 0;
  int64_t calls_ = 0;
};

}  // namespace hagane::runtime::cuda
