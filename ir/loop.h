#pragma once

#include <string>
#include <vector>

#include "ir/op.h"

/// Loop IR: a Kernel under a Schedule, as loops over scalar and vector values. Back ends only print it.
///
/// On a CPU one thread runs a task. On a GPU a task is a block of threads that all run the body, each with values and
/// locals of its own, and scratch is the memory that they share.
namespace hagane::ir::loop {

inline constexpr int kWarpThreads = 32;
/// On a GPU every buffer starts at a multiple of this, unless only one of its elements is used.
inline constexpr int kWidestAccess = 16;

/// `lanes` is 1 for a scalar, or else a power of two. It may exceed the machine's width, which unrolls.
struct Type {
  DType dtype = DType::Int64;
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

struct Value {
  int id = -1;
  Type type;

  explicit operator bool() const { return id >= 0; }
};

/// A mutable variable, which lives in registers.
struct Local {
  int id = -1;
  Type type;
};

/// One of the kernel's buffers, or a region of the task's scratch memory.
struct Memory {
  int id = -1;
  DType dtype = DType::Bool;
};

/// Instructions in the order they run, as positions in `Function::instructions`.
using Block = std::vector<int>;

/// Its value, if it has one, goes by its position, and is known in the rest of its block and the blocks nested there.
struct Instruction {
  enum class Kind : uint8_t {
    // These are pure, and none can trap. Operands have as many lanes as the result, except in Splat and Shuffle.
    Constant,     // `literal` in every lane
    Ramp,         // 0, 1, 2, ...
    Symbol,       // the value of symbol `target`
    Task,         // the number of this task
    Thread,       // the number of this thread within it
    Round,        // how often the function has run already
    Splat,        // (scalar)
    Shuffle,      // (a, b): lane i is lane `picks[i]` of a followed by b
    Apply,        // the machine operation `op`
    Cast,         // (x)
    Bitcast,      // (x): the lanes may change, as long as the bytes do not
    MultiplyAdd,  // (a, b, c)
    AddProducts,  // (a, b, c), only on a CPU: `literal` has the dtype of the elements of a. The Builder describes it
    Call,         // the C math function `callee`, for each lane

    // These have a value, and stay where they are.
    Get,               // local `target`
    Load,              // (index, stride, mask): see `Access`
    Exchange,          // (value, thread). The Builder describes this and the others that only a GPU has
    LoadMatrices,      // (index, stride, mask): `literal` has the dtype of the scratch, and is 1 to transpose
    MultiplyMatrices,  // (a, b, c): `literal` has the dtype of the factors

    Set,       // (value): assigns local `target`
    Store,     // (index, stride, mask, value): lanes are written in ascending order
    Update,    // (index, stride, mask, value): stores `op` of what is there and the value, atomically
    Prefetch,  // (index, stride, mask)
    Copy,      // (index, stride, mask, place): starts to copy what a Load would give to that element of scratch
    Commit,    // makes a group of this thread's copies that are in none
    Await,     // waits until at most the last `target` of this thread's groups are under way
    Barrier,   // waits for all threads of the task, and shows each what the others have written
    Loop,      // (extent): runs `body`, in which alone its value, the counter, is known
    If,        // (condition): runs `body` if any lane is set, and else `otherwise`
    Fail,      // (failed, value, bound): if any lane is set, reports the first as check `target` and ends the thread
  };

  /// The operands of a Load, Store or Prefetch, of elements of `type` in buffer `target`. With a scalar index, lane i
  /// is element offset + index + i * stride; with a vector index, offset + index[i]. The mask may be a scalar.
  enum Access : uint8_t { kIndex, kStride, kMask, kStored };
  /// The `target` of an access to scratch memory.
  static constexpr int kScratch = -1;

  Kind kind = Kind::Constant;
  Type type = {};
  std::vector<int> operands = {};
  Op op = Op::Constant;
  bool is_unsigned = false;  // how Apply reads integers
  bool exact = false;        // an Apply that never wraps, since it is part of an index
  Literal literal = {};
  int target = 0;
  int64_t offset = 0;
  bool aligned = false;  // on a GPU: the lanes lie side by side, from a multiple of their bytes or of kWidestAccess
  std::vector<int> picks = {};
  std::string_view callee = {};  // interned
  Block body = {};
  Block otherwise = {};
  Origin origin = {};

  bool has_effect() const { return kind >= Kind::Set; }
};

/// What one task of a launch does.
struct Function {
  Expr tasks;          // how many there are; with none, the launch is skipped
  Expr scratch_bytes;  // for each task
  int threads = 0;     // in each task on a GPU, in whole warps; 0 on a CPU
  Expr rounds = 1;     // on a GPU: how often all the tasks run, each round after the one before
  std::vector<DType> buffers;
  std::vector<Type> locals;
  std::vector<Instruction> instructions;  // those that are in no block are unused
  Block body;
};

/// Whether `op` on operands of `dtype` is one machine operation, as an Apply must be. It then means what the op table
/// says, except that a shift count must be less than the width. The 16-bit floats can only be selected.
bool is_machine_operation(Op op, DType dtype);

/// `text` with its control characters replaced, so that it cannot end the comment that it is put in.
std::string one_line(std::string_view text);

/// "f32" or "f32x8"
std::string to_string(Type type);
std::string to_string(const Function& function);

/// Reports an internal error if the function is malformed.
void verify(const Function& function);

}  // namespace hagane::ir::loop
