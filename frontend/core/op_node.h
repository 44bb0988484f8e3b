#pragma once

#include "frontend/core/tape.h"

namespace hagane::detail {

/// One recorded op on the tape. It is differentiated with the same rules as the compiler, on a graph of just that op.
class OpNode : public TapeNode {
 public:
  struct Record {
    ir::Op op;
    ir::Attributes attributes;
    std::vector<ir::TensorType> types;  // of the results, then of the operands
    ir::Origin origin;
    std::vector<Value> saved;  // the operands, then the result; or nothing
  };

  OpNode(std::vector<Edge> edges, Record record);
  OpNode(std::vector<Edge> edges, const Value& result);

  const Record& record() const { return record_; }

  std::vector<Variable> backward(std::vector<Variable> gradients) override;
  void release() override { record_.saved.clear(); }
  bool is_spent() const override;
  void simplify_sizes() override { detail::simplify_sizes(record_.attributes, record_.types); }

 private:
  Record record_;
};

}  // namespace hagane::detail
