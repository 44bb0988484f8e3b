#include <map>

#include "frontend/distributed/collectives.h"
#include "frontend/saving/keeper.h"

namespace hagane::detail {
namespace {

/// Saves a twin of each node that was recorded under it. Twins and derivatives read what comes from outside through
/// barriers, so that the compiler does not merge them with the originals. Seeds are such values, so random numbers come
/// out the same.
class Checkpoint : public Keeper {
 public:
  Value keep(const Value& value) override {
    if (!has_twin(value) && !is_inside(value)) return barrier(value);
    for (std::vector<Value> path = {value}; !path.empty();) {
      const Value last = path.back();
      if (has_twin(last)) {
        path.pop_back();
        continue;
      }
      for (const Value& operand : last.node->operands) {
        if (is_inside(operand) && !has_twin(operand)) path.push_back(operand);
      }
      if (path.back() != last) continue;
      std::vector<Value> operands;
      for (const Value& operand : last.node->operands)
        operands.push_back(has_twin(operand) ? twin(operand) : barrier(operand));
      twins_[last.node->serial] = again(last, std::move(operands)).node;
    }
    return twin(value);
  }

 private:
  /// What a flush has computed in the meantime counts as coming from outside, and so does what other ranks have sent.
  bool is_inside(const Value& value) const {
    return value.node->serial > start_ && !value.node->is_leaf() && !is_collective(*value.node);
  }
  bool has_twin(const Value& value) const { return twins_.contains(value.node->serial); }
  Value twin(const Value& value) const { return {twins_.at(value.node->serial), value.result}; }

  Value barrier(const Value& value) {
    Value& found = barriers_[{value.node->serial, value.result}];
    if (found) return found;
    const Value source = keep_outside(value);
    Node* shown = source.node.get();
    while (!shown->is_leaf() && ir::info(shown->op).kind == ir::OpKind::View) shown = shown->operands[0].node.get();
    shown->is_kept = true;
    return found = on_demand(make_node(ir::Op::Barrier, {source}));
  }

  uint64_t start_ = make_constant({DType::Bool, 0}).node->serial;
  std::map<uint64_t, std::shared_ptr<Node>> twins_;  // by the serial of the original
  std::map<std::pair<uint64_t, int>, Value> barriers_;
};

}  // namespace

std::unique_ptr<Keeper> make_checkpoint() { return std::make_unique<Checkpoint>(); }

}  // namespace hagane::detail
