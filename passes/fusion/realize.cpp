#include "passes/fusion/realize.h"

#include <algorithm>

#include "ir/region.h"
#include "passes/fusion/borders.h"
#include "passes/fusion/joint_concats.h"
#include "passes/fusion/view_index.h"

namespace hagane::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Position;

// Costs count simple vector instructions.
constexpr int kDivisionCost = 4;
constexpr int kMathCost = 16;
constexpr int kCheap = 8;  // no dearer than a trip through memory

// These bound the size of one inlined expression, and with it the depth of the recursion that builds it.
constexpr int kMaxNodes = 200;
constexpr size_t kMaxSources = 16;
constexpr int kMaxTangles = 2;

constexpr int64_t kFewestVectorChannels = 8;
/// With more, several blocks of a GPU would each compute the factor, and could not copy it in the background.
constexpr int64_t kMostProductsOfPrologue = 256;

/// How a value is read, looking through views.
struct Demand {
  double uses = 0;        // how often each element is, on average
  bool repeated = false;  // some reader takes each element several times
  bool multiplied = false;
  int64_t products = 0;  // how many of them a matmul makes with each element, widened or not
};

/// What computing a value in place would take.
struct Expression {
  int cost = 0;
  int nodes = 0;
  int tangles = 0;  // nested reshapes that need divisions: each multiplies the size of the indices
  bool reordered = false;
  bool fallible = false;
  std::vector<NodeId> sources = {};  // the realized nodes that it loads
};

bool is_inlinable(Op op) {
  return (info(op).kind == OpKind::Source && op != Op::Input) || is_pointwise(op) || info(op).kind == OpKind::View ||
         op == Op::Gather;
}

int cost_of(Op op) {
  if (op == Op::Div || op == Op::Sqrt || op == Op::Gather) return kDivisionCost;
  if (info(op).kind == OpKind::Math) return kMathCost;
  return info(op).kind == OpKind::Pointwise ? 1 : 0;
}

/// Whether the node shows windows that overlap, so that storing it would take more memory than its operand does.
bool overlaps(const Node& node) {
  if (node.op != Op::Strided) return false;
  return !ir::is_one_to_one({0, node.types[0].shape, node.attributes[ir::attr::kStrides]});
}

class Realizer {
 public:
  Realizer(const ir::Graph& graph, Processor processor)
      : graph_(graph),
        on_gpu_(processor == Processor::Gpu),
        hints_(graph.size_hints()),
        joint_(find_joint_concats(graph)),
        borders_(on_gpu_ ? find_borders(graph) : std::vector<bool>(graph.size())),
        realized_(graph.size()),
        demands_(graph.size()),
        expressions_(graph.size()) {}

  std::vector<bool> run() && {
    for (const ir::Port& output : graph_.outputs) realized_[under_reshapes(graph_, output.value)] = true;
    for (const ir::Update& update : graph_.updates) realized_[under_reshapes(graph_, update.value)] = true;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) note_demands(id);
    for (NodeId id = 0; id < graph_.size(); ++id) decide(id);
    return std::move(realized_);
  }

 private:
  int64_t elements(NodeId id) const { return evaluate(ir::element_count(graph_[id].types[0].shape), hints_); }
  int64_t bytes(NodeId id) const { return evaluate(ir::byte_count(graph_[id].types[0]), hints_); }

  bool widens(const Node& node) const {
    return node.op == Op::Cast && node.types[0].dtype == DType::Float32 &&
           ir::is_half(graph_.type(node.operands[0]).dtype);
  }

  bool widens_bytes(const Node& node) const {
    return node.op == Op::Cast && node.types[0].dtype == DType::Int32 &&
           element_size(graph_.type(node.operands[0]).dtype) == 1;
  }

  /// Whether the node makes bytes of a matmul's result, which as an epilogue then stores a quarter as much.
  bool requantizes(NodeId id) const {
    const Node& node = graph_[id];
    const auto is_matmul = [&](NodeId source) { return graph_[source].op == Op::Matmul; };
    return node.op == Op::Cast && ir::is_integer(node.types[0].dtype) && element_size(node.types[0].dtype) == 1 &&
           std::ranges::any_of(expressions_[id].sources, is_matmul);
  }

  void note_demands(NodeId id) {
    const Node& node = graph_[id];
    const bool transparent = info(node.op).kind == OpKind::View && !realized_[id];
    const Demand own = transparent
                           ? demands_[id]
                           : Demand{.uses = 1, .multiplied = node.op == Op::Matmul || is_flash_attention(node.op)};
    for (auto operand = node.operands.begin(); operand != node.operands.end(); ++operand) {
      if (is_pointwise(node.op) && std::find(node.operands.begin(), operand, *operand) != operand) continue;
      Demand& demand = demands_[operand->node];
      const auto share =
          static_cast<double>(elements(id)) / static_cast<double>(std::max<int64_t>(elements(operand->node), 1));
      demand.uses = std::min(demand.uses + own.uses * (node.op == Op::Slice ? share : 1), 2.0);
      demand.repeated |= own.repeated || node.op == Op::Broadcast || overlaps(node) ||
                         (node.op == Op::Gather && elements(id) > elements(operand->node));
      demand.multiplied |= own.multiplied;
      if (transparent || widens(node)) demand.products = std::max(demand.products, demands_[id].products);
      if (node.op == Op::Matmul) {
        const ir::Expr& others = node.types[0].shape.end()[operand == node.operands.begin() ? -1 : -2];
        demand.products = std::max(demand.products, evaluate(others, hints_));
      }
    }
  }

  Expression expression_of(NodeId id) const { return realized_[id] ? Expression{.sources = {id}} : expressions_[id]; }

  Expression inline_operands(const Node& node) const {
    Expression sum = {.cost = cost_of(node.op), .nodes = 1};
    for (const ir::Value operand : node.operands) {
      const Expression part = expression_of(operand.node);
      sum.cost += part.cost;
      sum.nodes += part.nodes;
      sum.tangles = std::max(sum.tangles, part.tangles);
      sum.reordered |= part.reordered;
      sum.fallible |= part.fallible;
      for (const NodeId source : part.sources) {
        if (std::ranges::find(sum.sources, source) == sum.sources.end()) sum.sources.push_back(source);
      }
    }
    sum.fallible |= divides_integers(node.op, node.types[0].dtype) || node.op == Op::Gather;
    if (info(node.op).kind == OpKind::View) {
      const Position read = look_through(graph_, node, any_position(node.types[0].shape));
      if (sum.reordered && !std::ranges::all_of(read, is_affine)) ++sum.tangles;
    }
    sum.reordered |= (info(node.op).kind == OpKind::View && node.op != Op::Reshape) || node.op == Op::Gather;
    return sum;
  }

  /// Whether the node is a view of a matrix or more whose rows would have to be read one element at a time.
  bool transposes(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op != Op::Permute && node.op != Op::Strided) return false;
    const ir::Shape& shape = node.types[0].shape;
    const ir::Expr place =
        flatten(look_through(graph_, node, any_position(shape)), graph_.type(node.operands[0]).shape);
    ir::Axes axes = ir::axis_range(0, std::ssize(shape));
    std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
    if (axes.size() < 2 || overlaps(node)) return false;
    const std::optional<ir::Expr> step = stride_of(place, static_cast<int>(axes.back()));
    return step != ir::Expr(0) && step != ir::Expr(1);
  }

  bool is_worth_storing(NodeId id) const {
    const Expression& expression = expressions_[id];
    if (expression.nodes > kMaxNodes || expression.sources.size() > kMaxSources || expression.tangles > kMaxTangles) {
      return true;
    }
    if (joint_[id]) return false;
    if (requantizes(id)) return true;
    if (cost_of(graph_[id].op) == 0) {
      if (demands_[id].multiplied || !transposes(id)) return false;
      // A matmul gives its result transposed as readily as not.
      const NodeId shown = graph_[id].operands[0].node;
      return demands_[id].repeated || (graph_[shown].op == Op::Matmul && demands_[shown].uses == demands_[id].uses);
    }

    int64_t source_elements = 0;
    int64_t source_bytes = 0;
    bool only_inputs = true;
    for (const NodeId source : expression.sources) {
      source_elements += elements(source);
      source_bytes += bytes(source);
      only_inputs &= graph_[source].op == Op::Input;
    }
    const Demand& demand = demands_[id];
    const bool cheap = expression.cost <= kCheap;
    // A prologue runs once for each block of the other operand, so the producer's kernel is the better place.
    if (demand.multiplied && (!cheap || expression.fallible || (!only_inputs && source_bytes >= bytes(id))))
      return true;
    if (on_gpu_ && demand.products > kMostProductsOfPrologue && !widens(graph_[id])) return true;
    if (demand.uses > 1.01 && (!cheap || source_elements - elements(id) > elements(id) / 2)) return true;
    // A CPU computes a scalar once for each task, but a GPU in every thread.
    if (ir::element_count(graph_[id].types[0].shape) == 1)
      return on_gpu_ && demand.repeated && expression.cost > kMathCost;
    return demand.repeated && expression.cost >= kDivisionCost;
  }

  /// Whether the views from `value` down to what they show amount to strides.
  bool is_strided(ir::Value value) const {
    Position position = any_position(graph_.type(value).shape);
    for (; !realized_[value.node] && info(graph_.producer(value).op).kind == OpKind::View;
         value = graph_.producer(value).operands[0]) {
      position = look_through(graph_, graph_.producer(value), position);
    }
    return is_affine(flatten(position, graph_.type(value).shape));
  }

  /// The node that a value merely widens and shows, and where in it each element of the value lies.
  struct Shown {
    NodeId source;
    ir::Expr place;
  };

  Shown shown_by(ir::Value value) const {
    Position position = any_position(graph_.type(value).shape);
    for (; !realized_[value.node]; value = graph_.producer(value).operands[0]) {
      const Node& node = graph_.producer(value);
      if (info(node.op).kind == OpKind::View) {
        position = look_through(graph_, node, position);
      } else if (!widens(node)) {
        break;
      }
    }
    return {value.node, flatten(position, graph_.type(value).shape)};
  }

  /// On a CPU that is an input, whose copy would have no producer to hide in. A GPU can copy tiles of whatever lies
  /// together along its last axis or the one before.
  bool is_best_left_in_place(ir::Value factor) const {
    if (on_gpu_) {
      const auto [source, place] = shown_by(factor);
      const int last = static_cast<int>(graph_.type(factor).rank()) - 1;
      return realized_[source] && is_affine(place) && last > 0 &&
             (stride_of(place, last) == ir::Expr(1) || stride_of(place, last - 1) == ir::Expr(1));
    }
    const Expression expression = expression_of(factor.node);
    const auto is_input = [&](NodeId source) { return graph_[source].op == Op::Input; };
    return is_strided(factor) && expression.cost == 0 && std::ranges::all_of(expression.sources, is_input);
  }

  /// Whether `value` only joins neighbouring axes of such a factor, which a kernel splits again.
  bool regroups_in_place(ir::Value value) const {
    const Node& node = graph_.producer(value);
    if (node.op != Op::Reshape || realized_[value.node] || !is_best_left_in_place(node.operands[0])) return false;
    const ir::Shape cuts = ir::row_major_strides(graph_.type(node.operands[0]).shape);
    const ir::Expr all = ir::element_count(node.types[0].shape);
    return std::ranges::all_of(ir::row_major_strides(node.types[0].shape),
                               [&](const ir::Expr& cut) { return cut == all || std::ranges::count(cuts, cut) > 0; });
  }

  /// What to store so that a matmul can read `value`: the image under overlapping windows, or else all of it, though
  /// in the order that it has before it is transposed.
  NodeId to_store_for(ir::Value value) const {
    for (ir::Value view = value; !realized_[view.node] && info(graph_.producer(view).op).kind == OpKind::View;
         view = graph_.producer(view).operands[0]) {
      if (!overlaps(graph_.producer(view))) continue;
      const NodeId image = graph_.producer(view).operands[0].node;
      return widens_bytes(graph_[image]) && !realized_[image] ? under_reshapes(graph_, graph_[image].operands[0])
                                                              : image;
    }
    while (graph_.producer(value).op == Op::Permute) value = graph_.producer(value).operands[0];
    return value.node;
  }

  /// What to store of the image within a border: what it merely widens and shows, if its channels lie together there
  /// or are too few for vectors, and else the image itself.
  NodeId to_store_inside(ir::Value image) const {
    const ir::Shape& shape = graph_.type(image).shape;
    const auto [source, place] = shown_by(image);
    const bool is_readable = shape.empty() || prove_lt(shape.back(), kFewestVectorChannels) ||
                             stride_of(place, static_cast<int>(shape.size()) - 1) == ir::Expr(1);
    return is_affine(place) && is_readable ? source : image.node;
  }

  /// Attention copies its matrices from memory as they are, and reports no errors. Its bias may be computed in place.
  void store_operands_of_attention(const Node& node) {
    const size_t scale = node.op == Op::FlashAttention ? 3 : 6;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      NodeId shown = node.operands[i].node;
      while (!realized_[shown] && info(graph_[shown].op).kind == OpKind::View) shown = graph_[shown].operands[0].node;
      if (expression_of(shown).fallible || (i < scale && expression_of(shown).cost > 0)) realized_[shown] = true;
    }
  }

  void decide(NodeId id) {
    const Node& node = graph_[id];
    if (borders_[id]) {
      const NodeId image = to_store_inside(node.operands[1]);
      realized_[image] = true;
      expressions_[id] = {.nodes = 1, .sources = {image}};
      return;
    }
    if (is_inlinable(node.op)) {
      expressions_[id] = inline_operands(node);
      realized_[id] = realized_[id] || is_worth_storing(id);
      return;
    }
    realized_[id] = true;
    if (node.op == Op::Matmul) {
      for (const ir::Value operand : node.operands) {
        if (is_strided(operand) || regroups_in_place(operand)) continue;
        if (const NodeId stored = to_store_for(operand); !borders_[stored]) realized_[stored] = true;
      }
    }
    if (is_flash_attention(node.op)) store_operands_of_attention(node);
    if (node.op == Op::Invoke) {
      for (const ir::Value operand : node.operands) realized_[under_reshapes(graph_, operand)] = true;
    }
    if (node.op == Op::Overwrite || is_scatter(node.op)) {
      // What is written must be known before the base changes, or all of the base would have to be copied.
      const NodeId base = under_reshapes(graph_, node.operands[0]);
      for (const ir::Value operand : std::span(node.operands).subspan(1)) {
        if (std::ranges::count(expression_of(operand.node).sources, base) > 0) realized_[operand.node] = true;
      }
    }
  }

  const ir::Graph& graph_;
  bool on_gpu_;
  std::vector<int64_t> hints_;
  std::vector<bool> joint_;
  std::vector<bool> borders_;
  std::vector<bool> realized_;
  std::vector<Demand> demands_;
  std::vector<Expression> expressions_;
};

}  // namespace

std::vector<bool> choose_realized(const ir::Graph& graph, Processor processor) {
  return Realizer(graph, processor).run();
}

}  // namespace hagane::passes
