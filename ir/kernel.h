#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/op.h"

namespace hagane::ir {

/// One scalar value of a Kernel's body. Instructions refer to earlier ones by position.
struct Instruction {
  enum class Kind : uint8_t {
    Constant,  // `literal`
    Index,     // the i64 value of `index`
    Load,      // element `index` of `buffer`
    Apply,     // the pointwise `op` of the operands
    Reduce,    // the reduction `op` of operand 0 over the inner axes; for argmax and argmin, `index` is the position
    Dot,       // the sum of operand 0 times operand 1 over the inner axes
    Scan,      // the `op` scan or cumargmax of the operands, going through the row in the order of `index`
    Sort,      // the position in the row of the next least operand 0. Only the first `index` points of a row have one
    Check,     // fails unless operand 0 is in [0, `index`), and defines the variable `Kernel::checked_id(position)`
    Attend,    // element `index` of result `literal` of `op`, which is attention or attention_backward
  };

  Kind kind = Kind::Constant;
  DType dtype = DType::Bool;
  Op op = Op::Constant;
  std::vector<int> operands = {};
  Expr index = 0;
  int buffer = -1;
  Literal literal = {};
  bool wrap = false;    // of a Check: a negative operand counts from the end
  bool causal = false;  // of an Attend
  Origin origin = {};

  /// Whether it can fail at run time: a Check, or an integer division by something other than a constant.
  bool fallible = false;

  bool reduces() const { return kind == Kind::Reduce || kind == Kind::Dot; }
};

struct Store {
  int buffer;
  Expr index;
  int value;
  std::optional<Op> combiner = {};  // the pointwise op of what is there and the value, to store instead
};

struct Axis {
  Expr extent;  // that of an inner axis may depend on outer ones
  bool inner = false;
};

/// What one launch computes, for any target: a scalar body over an iteration domain. Variable i of its index
/// expressions runs over axis i.
///
/// Points of the outer axes (rows) are independent of each other. Within a row, reductions run over all the inner
/// axes, and may use each other's results: that makes the stages of a softmax. A store happens once for each row,
/// or once for each point if it depends on an inner axis, after every load at that point.
struct Kernel {
  enum class Kind : uint8_t {
    Map,  // no inner axes
    Reduction,
    Contraction,  // one Dot. What it multiplies is the prologue, and what follows it the epilogue
    Scatter,      // stores at checked indices, in row-major order of the inner axes
    Scan,         // one Scan, among maps
    Sort,         // one Sort, which is all that it stores
    /// Over batch..., query, key, depth and width, the last two being the columns of q and of v. Each operand of an
    /// Attend is that of its op at this point. They all have the same operands, and are all that is stored.
    Attention,
    /// Runs `callee`, and has no axes. The body only names what that needs: it loads the operands that no result
    /// starts out as, and has something fallible for each check. The stores are the results.
    Call,
  };

  Kind kind = Kind::Map;
  std::vector<Axis> axes;
  std::vector<DType> buffers;
  std::vector<Instruction> body;
  std::vector<Store> stores;
  bool serial = false;  // one thread runs all of it
  std::shared_ptr<const Callee> callee = {};
  Shape callee_sizes = {};

  static constexpr int kMaxAxes = 64;
  static constexpr int checked_id(int position) { return kMaxAxes + position; }

  Expr variable(int axis) const { return Expr::variable(axis, axes[axis].extent); }
  std::vector<Expr> variables() const;
  bool fallible() const;
};

/// Which buffer of a Call holds each operand of its callee.
std::vector<int> operand_buffers(const Kernel& kernel);

/// A set of a kernel's axes, one bit for each.
using AxisSet = uint64_t;

constexpr AxisSet axis_bit(int axis) { return AxisSet{1} << axis; }
AxisSet inner_axes(const Kernel& kernel);
AxisSet outer_axes(const Kernel& kernel);

/// What each value of a kernel's body varies with.
class Dependence {
 public:
  explicit Dependence(const Kernel& kernel);

  AxisSet axes(int position) const { return axes_[position]; }
  /// The axes of an index, with those of the checked values in it.
  AxisSet axes(const Expr& index) const;
  /// How many passes over the row must have ended before the value is known.
  int stage(int position) const { return stages_[position]; }
  int stage(const Expr& index) const;

 private:
  std::vector<AxisSet> axes_;
  std::vector<int> stages_;
};

/// The positions of the Checks whose variables are in `index`.
std::vector<int> checks_in(const Expr& index);

/// Whether it takes more than one pass over each row.
bool revisits_rows(const Kernel& kernel);

/// Every index of the body and of the stores.
std::vector<Expr> all_indices(const Kernel& kernel);

/// The whole definition, as text. Without origins it is the same for exactly those kernels that can share code.
std::string to_string(const Kernel& kernel, bool origins = true);

/// Reports an internal error if the kernel is malformed.
void verify(const Kernel& kernel);

}  // namespace hagane::ir
