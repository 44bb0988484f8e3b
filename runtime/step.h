#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/expr.h"

namespace hagane::runtime {

/// What a kernel leaves behind when one of its checks fails. It returns at once after filling it in.
struct Status {
  int64_t check = 0;  // 0, or 1 + the position in the Kernel's body of the instruction that failed
  int64_t value = 0;
  int64_t bound = 0;
};

/// The one signature of all kernels. It runs one task. `scratch` is 64-byte aligned and the caller's alone, and
/// `symbols` is indexed by the ids of the graph's symbols.
using KernelFunction = void (*)(void* const* buffers, const int64_t* symbols, int64_t task, void* scratch,
                                Status* status);

/// One of a call's inputs or outputs, or one of the Program's offsets: into the arena, or into the scratch of a band.
struct Buffer {
  enum class Space : uint8_t { Input, Output, Arena, Scratch };

  Space space;
  int index;
};

/// What a value of `Status::check` means. It belongs to the step, since steps from different lines share code.
struct Check {
  enum class Kind : uint8_t { Index, Division };

  int64_t id;
  Kind kind;
  ir::Origin origin;
};

/// Kernels that one task runs whole, one after the other, once for each block of its strand. They get two more symbols:
/// the batch, which is task / strands, and the block, which goes down from blocks - 1 - task % strands by `strands`.
struct Band {
  struct Part {
    KernelFunction function;
    std::shared_ptr<const void> code;
    ir::Expr tasks;
    int first_buffer;  // among those of the step
  };

  std::vector<Part> parts;
  int first_symbol = 0;
  ir::Expr blocks = 1;
  ir::Expr strands = 1;
  ir::Expr shared_bytes = 0;  // of the scratch, which has the symbols and the parts' own scratch after that

  static constexpr int64_t symbol_bytes(int first_symbol) { return (first_symbol + 2 + 7) / 8 * int64_t{64}; }

  void run(void* const* buffers, const int64_t* symbols, int64_t task, void* scratch) const;
};

/// One kernel for several sets of buffers, each with symbols of its own. Tasks are numbered through them all.
struct Bundle {
  struct Member {
    int64_t first_task;
    int first_buffer;  // among those of the step
    std::vector<int64_t> symbols;
  };

  std::vector<Member> members;

  void run(KernelFunction function, void* const* buffers, int64_t task, void* scratch) const;
};

struct Invocation;

/// One launch of a kernel, or of a band: tasks that may run in any order, and at once.
struct Step {
  KernelFunction function = nullptr;
  std::shared_ptr<const void> code;  // keeps `function` loaded
  ir::Expr tasks = 1;
  ir::Expr scratch_bytes = 0;  // for each task
  std::vector<Buffer> buffers;
  int after = 0;  // it may start once this many leading steps have finished
  std::vector<Check> checks;
  int kernel = 0;                         // its number in dumps, which the steps for other size classes share
  std::shared_ptr<const Band> band = {};  // in place of `function`
  std::shared_ptr<const Bundle> bundle = {};
  std::shared_ptr<const Invocation> invocation = {};  // in place of `function`; it runs while nothing else does
};

/// The Error for an index out of range, which a host language may have an exception type of its own for.
class IndexFailure : public Error {
 public:
  using Error::Error;
};

/// Throws the Error that a failed check of `step` stands for.
[[noreturn]] void report_failure(const Step& step, const Status& status);

}  // namespace hagane::runtime
