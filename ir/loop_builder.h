#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/loop.h"

namespace hagane::ir::loop {

/// Writes a Function the way one would write its loops. Values are numbered as they are made, constants fold, and
/// each pure instruction goes to the outermost scope in which its operands are known, so back ends need no
/// optimiser. Loads stay where they are asked for. Where operands mix scalars and vectors, the scalars are repeated.
class Builder {
 public:
  using Body = std::function<void()>;

  explicit Builder(std::span<const DType> buffers);
  Function finish(Expr tasks) &&;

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
  /// 0, 1, ..., lanes - 1.
  Value ramp(DType dtype, int lanes);
  Value splat(Value value, int lanes);
  /// Lane i is lane `picks[i]` of `a` followed by `b`. A single pick gives a scalar.
  Value shuffle(Value a, Value b, const std::vector<int>& picks);

  /// A pointwise op that is one machine operation. The others are built from these by `lower_pointwise`.
  Value apply(Op op, const std::vector<Value>& operands);
  Value cast(Value value, DType dtype);
  Value bitcast(Value value, DType dtype);
  /// a * b + c, with one rounding where the machine can; integers wrap.
  Value multiply_add(Value a, Value b, Value c);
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
  /// If any lane of `failed` is set, fills in the status with that lane of the i64 `value` and ends the task.
  void fail_if(Value failed, int check, Value value, Value bound);
};

}  // namespace hagane::ir::loop
