#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ir/type.h"
#include "runtime/call.h"
#include "runtime/step.h"

namespace hagane::runtime {

struct Instruments;

/// A compiled graph: steps over one planned arena. Any number of threads may run it at once.
class Program {
 public:
  Program(std::vector<Step> steps, std::vector<ir::Expr> arena_offsets, ir::Expr arena_bytes);

  /// Buffers are dense and row-major, of the graph's types at these values of its symbols; inputs that the graph
  /// updates are written. If checks fail, the steps that wait for them are skipped, and the Error thrown is that of
  /// the first in the order of steps and tasks, however many threads there are.
  void run(std::span<void* const> inputs, std::span<void* const> outputs, std::span<const int64_t> symbols) const;
  /// Likewise, but each time that `pauses[i]` steps have finished it calls `pause(i)` while none runs. They ascend.
  void run(const Arguments& arguments, std::span<const int> pauses, const std::function<void(size_t)>& pause) const;

  const std::vector<Step>& steps() const { return steps_; }

  /// Like `run`, but without the instruments. No two steps overlap, and `after` follows each that has tasks.
  using AfterStep = std::function<void(const Step& step, double seconds, const std::byte* arena)>;
  void run_stepwise(const Arguments& arguments, const AfterStep& after) const;
  /// Like `run`, but lets no two kernels overlap, and gives the seconds that each took.
  std::vector<double> time_kernels(const Arguments& arguments) const;

  /// Bytes of arena that a call needs.
  int64_t arena_bytes(std::span<const int64_t> symbols) const { return ir::evaluate(arena_bytes_, symbols); }

  std::shared_ptr<const Instruments> instruments;  // if it has any

 private:
  void run_plainly(const Arguments& arguments) const;
  void run_watched(const Arguments& arguments) const;
  bool is_static() const;
  Sizes evaluate_sizes(std::span<const int64_t> symbols) const;

  std::vector<Step> steps_;
  std::vector<ir::Expr> arena_offsets_;
  ir::Expr arena_bytes_;
  std::optional<Sizes> static_sizes_;  // if no symbol has a say in them
};

}  // namespace hagane::runtime
