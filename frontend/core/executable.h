#pragma once

#include <span>
#include <vector>

#include "codegen/driver.h"
#include "frontend/core/memory.h"

namespace hagane::detail {

/// Where a graph is to run, and how.
struct Site {
  Device device;
  bool tf32 = false;
  bool replays = false;  // as a CUDA graph
  /// Where the memory of each input and output is. For a graph on the CPU, that is all there.
  std::vector<Device> inputs = {};
  std::vector<Device> outputs = {};
};

/// A graph, compiled for one device. On a GPU, each call copies in what lies elsewhere, such as scalars and seeds, and
/// copies back what it writes of that.
class Executable {
 public:
  Executable() = default;
  /// It counts in `compile_count()`.
  Executable(ir::Graph graph, const Site& site, const passes::PassLog& log, const codegen::Tuning& tuning = {});

  const codegen::Compiled& compiled() const { return compiled_; }
  Device device() const { return device_; }
  int64_t arena_bytes(std::span<const int64_t> symbols) const;

  /// It may change the addresses. A GPU is not waited for, so a failed check there is thrown later.
  void run(std::span<void*> inputs, std::span<void*> outputs, std::span<const int64_t> symbols) const {
    if (device_.is_cpu()) return compiled_.program->run(inputs, outputs, symbols);
    run_on_gpu(inputs, outputs, symbols);
  }

  /// Likewise, but a failed check is thrown now on any device. If a call of `run` has failed one unnoticed, it does
  /// nothing but throw an EarlierFailure.
  void run_checked(std::span<void*> inputs, std::span<void*> outputs, std::span<const int64_t> symbols) const;

 private:
  /// An input or output whose memory is on another device.
  struct Guest {
    bool is_input;
    int index;
    Device home;
    ir::Expr bytes;
    bool is_written;

    bool is_packed() const;
  };

  void run_on_gpu(std::span<void*> inputs, std::span<void*> outputs, std::span<const int64_t> symbols) const;

  codegen::Compiled compiled_;
  Device device_;
  bool replays_ = false;
  bool can_fail_ = false;
  std::vector<Guest> guests_;  // the packed ones first
};

class EarlierFailure : public Error {
 public:
  using Error::Error;
};

}  // namespace hagane::detail
