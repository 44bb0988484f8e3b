#include "passes/checkpoints.h"

#include <map>
#include <queue>

#include "ir/rewrite.h"

namespace hagane::passes {
namespace {

using ir::NodeId;
using ir::Op;
using ir::Value;

class Recomputer {
 public:
  Recomputer(const ir::Graph& joint, int primal_outputs, std::span<const int> checkpoints)
      : old_(joint),
        checkpoints_(checkpoints.begin(), checkpoints.end()),
        readers_(joint.size()),
        first_(joint.size()),
        again_(joint.size()) {
    std::vector<Value> results = roots_of(joint);
    results.erase(results.begin() + primal_outputs, results.begin() + std::ssize(joint.outputs));
    primal_ = needed_for(joint, results);
    for (NodeId id = 0; id < joint.size(); ++id) {
      if (!primal_[id] || joint[id].op == Op::Input) checkpoints_[id] = 0;
      for (const Value operand : joint[id].operands) {
        if (checkpoints_[id] == 0 || checkpoints_[operand.node] == checkpoints_[id]) continue;
        checkpoints_[operand.node] = 0;
        readers_[operand.node] = checkpoints_[id];
      }
    }
    for (NodeId id = 0; id < joint.size(); ++id) {
      if (checkpoints_[id] != 0) to_repeat_[checkpoints_[id]].push(id);
    }
  }

  ir::Graph run() && {
    graph_.symbols = old_.symbols;
    for (NodeId id = 0; id < old_.size(); ++id) {
      ir::Node node = old_[id];
      if (node.op == Op::Input) {
        first_[id] = graph_.add_input(old_.inputs()[graph_.inputs().size()].name, node.types[0], node.origin).node;
        continue;
      }
      for (Value& operand : node.operands) operand = primal_[id] ? first(operand) : for_backward(operand);
      first_[id] = graph_.append(std::move(node)).node;
    }
    for (const auto& [name, value] : old_.outputs) graph_.outputs.push_back({name, first(value)});
    for (const auto& [input, value] : old_.updates) graph_.updates.push_back({input, first(value)});
    return std::move(graph_);
  }

 private:
  Value first(Value value) const { return {first_[value.node], value.result}; }
  Value again(Value value) const { return {*again_[value.node], value.result}; }

  Value for_backward(Value value) {
    const int checkpoint = checkpoints_[value.node];
    if (checkpoint == 0) return readers_[value.node] == 0 ? first(value) : barrier(value, readers_[value.node]);
    // Those that nothing reads go with the dead nodes.
    for (std::queue<NodeId>& waiting = to_repeat_[checkpoint]; !again_[value.node]; waiting.pop()) {
      const NodeId id = waiting.front();
      ir::Node node = old_[id];
      for (Value& operand : node.operands)
        operand = checkpoints_[operand.node] == checkpoint ? again(operand) : barrier(operand, checkpoint);
      again_[id] = graph_.append(std::move(node)).node;
    }
    return again(value);
  }

  Value barrier(Value value, int checkpoint) {
    if (old_.producer(value).op == Op::Constant) return first(value);
    Value& found = barriers_[{value, checkpoint}];
    if (!found) found = graph_.add(Op::Barrier, {first(value)}, {}, old_.producer(value).origin);
    return found;
  }

  const ir::Graph& old_;
  std::vector<int> checkpoints_;  // with 0 for each node that is not to be repeated
  std::vector<int> readers_;      // the last checkpoint that starts from the node
  std::vector<bool> primal_;
  ir::Graph graph_;
  std::vector<NodeId> first_;
  std::vector<std::optional<NodeId>> again_;
  std::map<int, std::queue<NodeId>> to_repeat_;  // by checkpoint
  std::map<std::pair<Value, int>, Value> barriers_;
};

}  // namespace

ir::Graph recompute_checkpoints(const ir::Graph& joint, int primal_outputs, std::span<const int> checkpoints) {
  ir::ensure(std::ssize(checkpoints) == joint.size(), "not every node has a checkpoint's number");
  return Recomputer(joint, primal_outputs, checkpoints).run();
}

}  // namespace hagane::passes
