#pragma once

#include "frontend/core/tape.h"

namespace hagane {
class DispatchMode;
}

namespace hagane::detail {

struct Storage;

/// One recorded op on the tape. It is differentiated with the same rules as the compiler, on a graph of just that op.
class OpNode : public TapeNode {
 public:
  OpNode(std::vector<Edge> edges, const Value& result);

  /// Says where operand `position` came from, or with the number of operands, where the first result has gone.
  void watch(size_t position, Storage& storage);
  /// For a dispatch mode that has given another value for the only result.
  void replace_result(const Value& result);

  std::vector<Variable> backward(std::vector<Variable> gradients) override;
  void release() override;
  bool is_spent() const override;
  void visit(const TapeVisitor& visitor) override;
  std::shared_ptr<TapeNode> clone() const override;

  std::shared_ptr<DispatchMode> handler;  // of a wrapped operand

 private:
  ir::Op op_;
  ir::Attributes attributes_;
  std::vector<ir::TensorType> types_;  // of the results, then of the operands
  std::vector<Value> saved_;           // the operands, then the result; or nothing
  std::vector<Watch> watches_;         // as many, or none
};

}  // namespace hagane::detail
