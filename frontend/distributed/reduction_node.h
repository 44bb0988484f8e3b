#pragma once

#include "frontend/core/tape.h"
#include "ir/collective.h"

namespace hagane::detail {

/// On the tape between a unit's parameters and all their uses. It is older than those, so a backward pass comes to it
/// once, right after them, and then averages the gradients of all its parameters, used or not.
class ReductionNode : public TapeNode {
 public:
  struct Gradient {
    int64_t tag;
    ir::TensorType whole;  // in the dtype that it travels in
    ir::TensorType own;    // as the leaf gets it
    Value collected = {};  // under `no_sync`, to be averaged with it
  };

  /// Without a collective, the gradients only change their dtype. `ahead` is the token of a gather that is to start
  /// before this collective does.
  ReductionNode(std::vector<Edge> leaves, std::vector<Gradient> gradients, std::optional<ir::Collective> collective,
                Device device, Value ahead);

  std::vector<Variable> backward(std::vector<Variable> arrived) override;
  void release() override { ahead_ = {}; }
  void visit(const TapeVisitor& visitor) override;
  std::shared_ptr<TapeNode> clone() const override { return std::make_shared<ReductionNode>(*this); }

 private:
  /// Those from `begin` to `end`, in one collective.
  void average(std::vector<Variable>& arrived, size_t begin, size_t end);

  std::vector<Gradient> gradients_;
  std::optional<ir::Collective> collective_;
  Device device_;
  Value ahead_;
};

inline Value cast_value(const Value& value, DType dtype) {
  return value.type().dtype == dtype ? value : make_node(ir::Op::Cast, {value}, {ir::attr::kDType(dtype)});
}

}  // namespace hagane::detail
