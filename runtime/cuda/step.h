#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "runtime/cuda/matmul.h"
#include "runtime/cuda/module.h"
#include "runtime/step.h"

namespace hagane::runtime::cuda {

/// A function of a module with its grid. Its parameters are those that codegen/cuda/source.h describes.
struct Launch {
  std::shared_ptr<const Module> module;
  std::string name;
  ir::Expr blocks;  // with none, it is skipped
  int threads = 0;
  ir::Expr shared_bytes = 0;
  ir::Expr rounds = 1;

  std::vector<int> buffers = {};  // among those of the step
  std::vector<int> symbols = {};
  bool takes_round = false;
  bool takes_status = false;
};

struct Invocation;

struct Step {
  using Work = std::variant<Launch, Matmul, std::shared_ptr<const Invocation>>;

  Work work;
  std::vector<Buffer> buffers;  // inputs, outputs and offsets into the arena
  std::vector<Check> checks = {};
  int kernel = 0;  // its number in dumps, which the other steps of that kernel share
  /// The symbols of each member, if it is a bundle. `buffers` then lists those of each in turn.
  std::vector<std::vector<int64_t>> members = {};
};

/// An input or output of a Program.
struct Port {
  ir::Expr bytes;
  int alignment = 1;  // that the steps count on
  bool is_written = false;
};

/// The memory that the steps of a Program refer to.
struct MemoryPlan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<ir::Expr> arena_offsets = {};
  ir::Expr arena_bytes = 0;
};

}  // namespace hagane::runtime::cuda
