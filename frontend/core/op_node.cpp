#include "frontend/core/op_node.h"

#include "autograd/differentiate.h"
#include "frontend/core/interception.h"
#include "frontend/core/replay.h"
#include "frontend/core/storage.h"
#include "frontend/dispatch.h"
#include "frontend/saving/keeper.h"
#include "ir/term.h"

namespace hagane::detail {
namespace {

using ir::Op;

/// Ops whose derivatives need only types. They keep nothing alive, and can be walked any number of times.
bool is_linear(Op op) {
  return ir::info(op).kind == ir::OpKind::View || op == Op::Add || op == Op::Sub || op == Op::Neg || op == Op::Cast ||
         op == Op::Sum || op == Op::Mean || op == Op::Concat || op == Op::Overwrite;
}

/// Where PyTorch's derivative does without a tensor that ours reads, its programs may overwrite that.
bool may_be_overwritten(Op op, size_t position) {
  return (op == Op::Div && position == 2) || (op == Op::CrossEntropy && position == 0);
}

/// Whether it is a transposition, or a cast of one.
bool is_transposed(const Node* factor) {
  while (!factor->is_leaf() && factor->op == Op::Cast) factor = factor->operands[0].node.get();
  return !factor->is_leaf() && factor->op == Op::Permute &&
         factor->attributes[ir::attr::kAxes].back() == factor->types[0].rank() - 2;
}

/// The same product, lying transposed. As the gradient of a transposed weight it then lies as the weight does.
ir::Value turned(const ir::Term& product) {
  if (product.op() != Op::Matmul) return product.value();
  return transpose(matmul(transpose(product.operand(1)), transpose(product.operand(0)))).value();
}

}  // namespace

OpNode::OpNode(std::vector<Edge> edges, const Value& result)
    : TapeNode(std::move(edges), static_cast<int>(result.node->types.size())),
      op_(result.node->op),
      attributes_(result.node->attributes),
      types_(result.node->types) {
  for (const Value& operand : result.node->operands) types_.push_back(operand.type());
  if (is_linear(op_)) return;
  saved_ = result.node->operands;
  for (int index = 0; index < results; ++index)
    saved_.push_back(op_ == Op::Matmul ? Value{} : Value{result.node, index});
  std::ranges::transform(saved_, saved_.begin(), kept);
}

void OpNode::watch(size_t position, Storage& storage) {
  if (saved_.empty() || may_be_overwritten(op_, position)) return;
  watches_.resize(saved_.size());
  watches_[position] = watch_version(storage);
}

void OpNode::replace_result(const Value& result) {
  if (!saved_.empty() && saved_.back() && results == 1)
    saved_.back() = make_node(Op::Reshape, {result}, {ir::attr::kShape(result.type().shape)});
}

void OpNode::release() {
  saved_.clear();
  watches_.clear();
}

bool OpNode::is_spent() const { return saved_.empty() && !is_linear(op_); }

void OpNode::visit(const TapeVisitor& visitor) {
  attributes_ = attributes_.with_sizes(visitor.size);
  for (ir::TensorType& type : types_) visitor.type(type);
  std::ranges::for_each(saved_, visitor.value);
}

std::shared_ptr<TapeNode> OpNode::clone() const {
  auto copy = std::make_shared<OpNode>(*this);
  copy->watches_.clear();
  return copy;
}

std::vector<Variable> OpNode::backward(std::vector<Variable> gradients) {
  ir::Graph graph;
  Known known(inputs.size() + 1);
  std::vector<ir::Value> operands;
  std::vector<ir::Value> targets;
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.push_back(graph.add_input({}, types_[results + i]));
    if (inputs[i]) targets.push_back(operands.back());
    if (!saved_.empty()) known[i] = {{saved_[i], inputs[i]}};
  }
  const ir::Value first =
      graph.append({op_, operands, attributes_, {types_.begin(), types_.begin() + results}, current_origin()});
  for (int result = 0; result < results && !saved_.empty() && saved_.back(); ++result) {
    const Edge edge = is_floating_point(types_[result].dtype) ? Edge{shared_from_this(), result} : Edge{};
    known.back().push_back({saved_[inputs.size() + result], edge});
  }

  std::vector<ir::Value> outputs;
  std::vector<ir::Value> tangents;
  for (int result = 0; result < results; ++result) {
    if (!gradients[result].value) continue;
    outputs.push_back({first.node, result});
    tangents.push_back(graph.add_input({}, types_[result]));
    known.push_back({std::move(gradients[result])});
  }

  const std::vector<ir::Value> found = autograd::differentiate(graph, outputs, tangents, targets);
  std::vector<ir::Value> wanted(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (inputs[i]) wanted[i] = found[next++];
    if (wanted[i] && op_ == Op::Matmul && is_transposed(saved_[i].node.get()))
      wanted[i] = turned({graph, wanted[i], current_origin()});
  }
  const Replay replay = {[this](ir::Value read) {
                           if (read.result == 0 && read.node < std::ssize(watches_))
                             require_unchanged(*this, watches_[read.node]);
                         },
                         [this](const Value& node, const std::vector<Variable>& given) {
                           return intercept(node, put_on_tape(node, given), handler);
                         }};
  return record_graph(graph, std::move(known), wanted, replay);
}

}  // namespace hagane::detail
