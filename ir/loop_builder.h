#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/hash.h"
#include "ir/loop.h"

namespace hagane::ir::loop {

/// Writes a Function the way one would write its loops. Values are numbered as they are made, constants fold, and
/// each pure instruction goes to the outermost scope in which its operands are known, so back ends need no
/// optimiser. Loads stay where they are asked for. Where operands mix scalars and vectors, the scalars are repeated.
class Builder {
 public:
  using Body = std::function<void()>;

  /// With `threads`, the function is for a GPU.
  explicit Builder(std::span<const DType> buffers, int threads = 0);
  Function finish(Expr tasks) &&;

  bool on_gpu() const { return function_.threads > 0; }

  /// What follows comes from this line of the user's program.
  void set_origin(const Origin& origin);

  // Index expressions.

  /// The number of this task, as a variable below `tasks`.
  Expr task(const Expr& tasks);
  /// A new variable for an i64 value, scalar or vector, that is known to be in [0, extent).
  Expr variable(Value value, const Expr& extent);
  /// An i64, which is a vector if any of its variables is.
  Value evaluate(const Expr& expr);

  // Values.

  Value constant(const Literal& literal, int lanes = 1);
  /// What is in every lane of `value`, if it is a constant.
  std::optional<Literal> literal(Value value) const;
  /// 0, 1, ..., lanes - 1.
  Value ramp(DType dtype, int lanes);
  Value splat(Value value, int lanes);
  /// Lane i is lane `picks[i]` of `a` followed by `b`. A single pick gives a scalar.
  Value shuffle(Value a, Value b, const std::vector<int>& picks);

  /// A pointwise op that is one machine operation. The others are built from these by `lower_pointwise`.
  Value apply(Op op, const std::vector<Value>& operands);
  /// Div, Rem, Shr, Lt, Le, Maximum or Minimum of integers read as unsigned. Here and in `apply`, dividing an integer
  /// by zero gives some value.
  Value apply_unsigned(Op op, Value a, Value b);
  /// A float that the integer cannot hold gives some value. Float16 converts only to and from Float32, and BFloat16
  /// likewise, but only on a GPU.
  Value cast(Value value, DType dtype);
  /// The dtype may have another size, which changes the number of lanes.
  Value bitcast(Value value, DType dtype);
  /// a * b + c, with one rounding where the machine can; integers wrap.
  Value multiply_add(Value a, Value b, Value c);
  /// Each lane of the i32s `a` and `b` holds a group of narrow elements. This adds their products to that lane of `c`.
  /// With `elements` of UInt8, those of `b` are Int8; with Int16 or BFloat16 both have that dtype. `c` is an i32, which
  /// wraps, or for BFloat16 an f32, in which case the machine may take subnormals for zeros.
  Value add_products(DType elements, Value a, Value b, Value c);
  /// A function of the C math library, called for each lane.
  Value call(std::string_view name, const std::vector<Value>& operands);

  Local local(Value initial);
  Value get(Local local);
  void set(Local local, Value value);

  // Memory. An index counts elements. If it is a scalar, the lanes lie side by side from there; if it is a vector,
  // it gives each lane's place. Lanes that a mask turns off touch no memory, and load zero.

  Memory buffer(int position) const;
  /// A new, 64-byte aligned region of scratch. `elements` may hold symbols but no variables.
  Memory scratch(DType dtype, const Expr& elements);
  Value load(Memory memory, const Expr& index, int lanes = 1, Value mask = {});
  void store(Memory memory, const Expr& index, Value value, Value mask = {});
  /// Any index is harmless here.
  void prefetch(Memory memory, const Expr& index);

  // Control.

  /// Runs `body` for each value in [0, extent), which may be empty. With a constant extent of 0 or 1 there is no loop.
  void loop(const Expr& extent, const std::function<void(const Expr&)>& body);
  /// Runs `body` if a < b, and else `otherwise`. A branch that is provably not taken is left out.
  void if_less(const Expr& a, const Expr& b, const Body& body, const Body& otherwise = {});
  /// Runs `body` if any lane of `condition` is set, and else `otherwise`.
  void if_any(Value condition, const Body& body, const Body& otherwise = {});
  /// If any lane of `failed` is set, fills in the status with that lane of the i64 `value` and ends the task.
  void fail_if(Value failed, int check, Value value, Value bound);

  // Only on a GPU. What involves other threads must be reached by all of them: of the warp, or for a barrier the task.

  /// The number of this thread, as a variable.
  Expr thread();
  /// The number of this round, as a variable. It makes the function run `rounds` times.
  Expr round(const Expr& rounds);
  void barrier();
  /// The `value` of that thread of this warp, from 0 to 31.
  Value exchange(Value value, Value thread);
  /// Like `store`, of Add, Mul, Maximum or Minimum of what is there and the value. Elements have 2 bytes or more.
  void update(Op op, Memory memory, const Expr& index, Value value, Value mask = {});

  /// Starts to copy `lanes` elements, which make 4, 8 or 16 aligned bytes, or zeros if the scalar mask is off.
  void copy_async(Memory scratch, const Expr& place, Memory buffer, const Expr& index, int lanes, Value mask = {});
  void commit_copies();
  /// Other threads see the copies only after a barrier.
  void await_copies(int groups_left);

  /// PTX's `ldmatrix`: 1, 2 or 4 matrices of 8 rows of 16 bytes, as that many lanes of i32. Thread 8 m + r names the
  /// start of row r of matrix m.
  Value load_matrices(Memory scratch, const Expr& index, int matrices, bool transposed);
  /// PTX's `mma.sync`, a * b + c, on fragments of i32x4, i32x2 and f32x4. It is m16n8k16 for 16-bit `factors`, and
  /// m16n8k8 for float32, which it reads as TF32.
  Value multiply_matrices(DType factors, Value a, Value b, Value c);

 private:
  using Kind = Instruction::Kind;

  struct Scope {
    int depth = 0;
    bool open = true;
    Block block = {};
  };

  /// Where a Memory starts within a buffer or the scratch, in elements.
  struct Region {
    int target;
    Expr start;
  };

  /// Lane i is first + i * step.
  struct Progression {
    Value first;
    Value step;
  };

  // Placement, in loop_builder.cpp.
  Value value_of(int id) const { return {id, function_.instructions[id].type}; }
  int depth(int id) const;
  Value create(Instruction instruction, int scope);
  Value append(Instruction instruction);
  Value hoist(Instruction instruction);
  Block nest(const Body& body);

  // Arithmetic, in loop_values.cpp.
  Value integer(int64_t value) { return constant({DType::Int64, value}); }
  std::vector<int> repeat_scalars(const std::vector<Value>& operands);
  Value operation(Op op, bool is_unsigned, const std::vector<Value>& operands);
  Value fold(Op op, bool is_unsigned, const std::vector<int>& operands, Type type);
  Value divide_signed(Op op, Value a, Value b);

  // Index expressions and addresses, in loop_indexing.cpp.
  Value combine_outermost_first(Op op, std::vector<Value> values);
  Value evaluate_atom(const Atom& atom);
  Value evaluate_division(const Atom& atom);
  std::optional<Progression> as_progression(Value value, int budget);
  Instruction access(Kind kind, Memory memory, const Expr& index, int lanes, Value mask);

  Function function_;
  Origin origin_;
  std::vector<Scope> scopes_;
  std::vector<int> open_scopes_;  // outermost first
  std::vector<int> scope_of_;     // by instruction
  std::unordered_multimap<uint64_t, int> numbered_;
  std::unordered_map<Expr, Value, Hasher> evaluated_;
  std::vector<Value> variables_;
  std::vector<Region> regions_;
  Expr scratch_lines_;
};

}  // namespace hagane::ir::loop
