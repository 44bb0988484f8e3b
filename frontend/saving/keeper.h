#pragma once

// `checkpoint` and `offload` hand the tape other nodes than the ones that an op would save: nodes with the same values,
// which hold less memory because nothing computes them until the backward pass reads them.

#include <hagane/tensor.h>

#include <utility>

#include "frontend/core/context.h"
#include "frontend/core/node.h"

namespace hagane::detail {

/// It is this thread's for as long as it lives. All but its destructor needs an OpScope.
class Keeper {
 public:
  Keeper() : outer_(std::exchange(context().keeper, this)) {}
  virtual ~Keeper() { context().keeper = outer_; }
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;

  /// What the tape is to hold for `value`.
  virtual Value keep(const Value& value) = 0;
  /// The function has returned.
  virtual void finish() {}

 protected:
  Value keep_outside(const Value& value) const { return outer_ != nullptr ? outer_->keep(value) : value; }

  /// Makes a new node run right before the first that reads it, and not in the order of creation.
  static Value on_demand(Value value) {
    value.node->serial |= uint64_t{1} << 63;
    return value;
  }
  /// The value's node once more, on other operands.
  static Value again(const Value& value, std::vector<Value> operands) {
    const Node& node = *value.node;
    return {on_demand(make_node(node.op, std::move(operands), node.attributes, node.types, node.origin)).node,
            value.result};
  }

 private:
  Keeper* outer_;
};

/// What the tape is to hold for `value` on this thread now. The nodes of an enclosure are rewritten, and so left alone.
inline Value kept(const Value& value) {
  const Context& current = context();
  return value && current.keeper != nullptr && current.enclosure == nullptr ? current.keeper->keep(value) : value;
}

std::unique_ptr<Keeper> make_checkpoint();
std::unique_ptr<Keeper> make_offloader(const std::vector<Tensor>& inputs);

}  // namespace hagane::detail
