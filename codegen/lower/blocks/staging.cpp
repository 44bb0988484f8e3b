#include "codegen/lower/blocks/staging.h"

#include <algorithm>

namespace hagane::codegen {
namespace {

using ir::NodeId;
using ir::Op;
using ir::OpKind;

/// It bounds the recursion that computes a value within a stage.
constexpr int kMostInlinedDepth = 128;

NodeId under_views(const ir::Graph& body, ir::Value value) {
  while (info(body.producer(value).op).kind == OpKind::View) value = body.producer(value).operands[0];
  return value.node;
}

}  // namespace

Staging::Staging(const ir::Graph& body) : is_stage(body.size()), last_reader(body.size(), -1), memory(body.size(), -1) {
  for (int input = 0; input < std::ssize(body.inputs()); ++input) memory[body.inputs()[input].value.node] = input;
  std::vector<bool> is_costly(body.size());
  std::vector<int> depth(body.size());
  for (NodeId id = 0; id < body.size(); ++id) {
    const ir::Node& node = body[id];
    const OpKind kind = info(node.op).kind;
    if (kind == OpKind::Source) continue;
    if (kind == OpKind::Call) memory[id] = memory[node.operands[0].node];
    is_costly[id] = kind == OpKind::Math || node.op == Op::Div || node.op == Op::Sqrt;
    // A running sum of products must not keep them all in scratch until its end.
    bool adds_product = false;
    for (const ir::Value operand : node.operands) {
      const NodeId shown = under_views(body, operand);
      if (node.op == Op::Matmul && body[shown].op != Op::Constant && body[shown].op != Op::Input)
        is_stage[shown] = true;
      adds_product |= node.op == Op::Add && body[shown].op == Op::Matmul;
      if (is_stage[operand.node]) continue;
      is_costly[id] = is_costly[id] || is_costly[operand.node];
      depth[id] = std::max(depth[id], depth[operand.node] + 1);
    }
    // A load from memory that is written has to keep its place among the stores.
    const bool is_ordered = std::ranges::count(body.updates, memory[id], &ir::Update::input) > 0;
    const bool is_lone = node.types[0].dtype != DType::Int64 && ir::element_count(node.types[0].shape) == 1;
    is_stage[id] = kind == OpKind::Reduction || kind == OpKind::Contraction || is_ordered || is_lone || adds_product ||
                   depth[id] > kMostInlinedDepth;
  }

  std::vector<bool> is_read_again(body.size());
  for (NodeId id = body.size() - 1; id >= 0; --id) {
    const ir::Node& node = body[id];
    if (is_costly[id] && is_read_again[id] && info(node.op).kind != OpKind::View) {
      if (!is_stage[id]) first_costly = id;
      is_stage[id] = true;
    }
    const NodeId reader = is_stage[id] ? id : last_reader[id];
    for (const ir::Value operand : node.operands) {
      NodeId& last = last_reader[operand.node];
      if ((last >= 0 && last != reader) || (!is_stage[id] && is_read_again[id]) || node.op == Op::Broadcast)
        is_read_again[operand.node] = true;
      last = std::max(last, reader);
    }
  }
}

}  // namespace hagane::codegen
