#include "ir/callee.h"

#include <xxhash.h>

#include <set>

#include "ir/requirements.h"
#include "ir/text.h"

namespace hagane::ir {
namespace {

using Kind = Callee::Kind;

constexpr std::array<std::string_view, 5> kKindNames = {"branch", "loop", "external", "external_cuda", "blocks"};

std::vector<TensorType> types_of(const Graph& graph, std::span<const Port> ports) {
  std::vector<TensorType> types;
  for (const Port& port : ports) types.push_back(graph.type(port.value));
  return types;
}

Expr at_sizes(const Expr& size, const Shape& sizes) {
  return substitute(size, [&](const Atom& leaf) { return sizes.at(leaf.id); });
}

std::vector<TensorType> at_sizes(std::vector<TensorType> types, const Shape& sizes) {
  for (TensorType& type : types) {
    for (Expr& size : type.shape) size = at_sizes(size, sizes);
  }
  return types;
}

void check_branch(const Graph& taken, const Graph& other, const Origin& origin) {
  if (!taken.updates.empty() || !other.updates.empty()) fail(origin, "a branch cannot update its inputs");
  if (types_of(taken, taken.outputs) != types_of(other, other.outputs))
    fail(origin, "the two branches give different types");
}

void check_loop(const Graph& condition, const Graph& body, const Origin& origin) {
  if (types_of(condition, condition.outputs) != std::vector<TensorType>{{DType::Bool, {}}} ||
      !condition.updates.empty())
    fail(origin, "the condition of a loop gives one bool[], and updates nothing");
  for (int i = 0; i < std::ssize(body.updates); ++i) {
    if (body.updates[i].input != i) fail(origin, "the body of a loop updates its leading inputs, in their order");
  }
  if (!body.outputs.empty()) fail(origin, "the body of a loop has no outputs");
}

bool suits_a_block(Op op) {
  const OpKind kind = info(op).kind;
  return kind != OpKind::Movement && kind != OpKind::Sequence && kind != OpKind::Composite && op != Op::Invoke;
}

/// Loads and stores run in order on memory in place, so each has to name the latest contents.
void check_accesses(const Graph& body, const Origin& origin) {
  std::set<Value> latest;
  std::vector<int> memory_of(body.size(), -1);
  for (int input = kGridAxes; input < std::ssize(body.inputs()); ++input) {
    latest.insert(body.inputs()[input].value);
    memory_of[body.inputs()[input].value.node] = input;
  }
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    if (!suits_a_block(node.op)) fail(named(node.origin, node.op), "cannot be part of a block kernel");
    const bool accesses = node.op == Op::Load || node.op == Op::Store;
    for (const Value operand : std::span(node.operands).subspan(accesses ? 1 : 0)) {
      if (memory_of[operand.node] >= 0) fail(origin, "a block kernel can only load and store its memory");
    }
    if (accesses && !latest.contains(node.operands[0]))
      fail(origin, "a {} has to name the latest contents of a block kernel's memory", node.op);
    if (node.op != Op::Store) continue;
    latest.erase(node.operands[0]);
    latest.insert({id});
    memory_of[id] = memory_of[node.operands[0].node];
  }
  for (const auto& [input, value] : body.updates) {
    if (latest.erase(value) == 0 || memory_of[value.node] != input)
      fail(origin, "a block kernel updates each memory with its last store");
  }
  if (std::ranges::any_of(latest, [&](Value value) { return body.producer(value).op == Op::Store; }))
    fail(origin, "a block kernel has to update the memory that it stores to");
}

void check_blocks(const Graph& body, const Origin& origin) {
  if (body.size() > kMaxBlockKernelNodes)
    fail(origin, "a block kernel has at most {} nodes, not {}", kMaxBlockKernelNodes, body.size());
  const std::vector<TensorType> inputs = types_of(body, body.inputs());
  const auto is_extent = [&](const Port& port) {
    const Op op = body.producer(port.value).op;
    return body.type(port.value) == TensorType{DType::Int64, {}} && (op == Op::Size || op == Op::Constant);
  };
  if (inputs.size() < kGridAxes || body.outputs.size() != kGridAxes || !std::ranges::all_of(body.outputs, is_extent) ||
      std::count(inputs.begin(), inputs.begin() + kGridAxes, TensorType{DType::Int64, {}}) != kGridAxes)
    fail(origin, "a block kernel starts with {0} inputs of i64[], and gives {0} sizes", kGridAxes);
  check_accesses(body, origin);
}

void check_regions(const Callee& callee, const Origin& origin) {
  const std::vector<Graph>& regions = callee.regions;
  const size_t count = callee.kind == Kind::Branch || callee.kind == Kind::Loop ? 2 : 1;
  if (regions.size() != count)
    fail(origin, "`{}` takes {} regions, not {}", to_string(callee.kind), count, regions.size());
  const Graph& first = regions.front();
  const Graph& last = regions.back();
  if (first.symbols.size() != last.symbols.size() || types_of(first, first.inputs()) != types_of(last, last.inputs()))
    fail(origin, "the regions differ in their symbols or inputs");
  if (callee.kind == Kind::Branch) check_branch(first, last, origin);
  if (callee.kind == Kind::Loop) check_loop(first, last, origin);
  if (callee.kind == Kind::Blocks) check_blocks(first, origin);
  if (callee.is_external() && !first.updates.empty()) fail(origin, "an external function cannot update its inputs");
  if (callee.result_types().empty()) fail(origin, "needs at least one result");
}

std::set<int> symbols_used(std::span<const Graph> regions) {
  std::set<int> used;
  for (const Graph& region : regions) {
    for (NodeId id = 0; id < region.size(); ++id) {
      region[id].attributes.with_sizes([&](const Expr& size) {
        for_each_leaf(size, [&](const Atom& leaf) { used.insert(leaf.id); });
        return size;
      });
    }
  }
  return used;
}

}  // namespace

std::vector<TensorType> Callee::operand_types() const {
  std::vector<TensorType> types = types_of(regions.front(), regions.front().inputs());
  if (kind == Kind::Branch) types.insert(types.begin(), {DType::Bool, {}});
  if (kind == Kind::Blocks) types.erase(types.begin(), types.begin() + kGridAxes);
  return types;
}

std::vector<TensorType> Callee::result_types() const {
  const Graph& region = regions.back();
  if (kind != Kind::Loop && kind != Kind::Blocks) return types_of(region, region.outputs);
  std::vector<TensorType> types;
  for (const Update& update : region.updates) types.push_back(region.type(update.value));
  return types;
}

std::optional<int> Callee::result_in_place_of(int operand) const {
  const std::vector<Update>& updates = regions.back().updates;
  const auto found = std::ranges::find(updates, kind == Kind::Blocks ? kGridAxes + operand : operand, &Update::input);
  return found == updates.end() ? std::nullopt : std::optional(static_cast<int>(found - updates.begin()));
}

std::string_view to_string(Kind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

std::optional<Kind> parse_callee_kind(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  return found == kKindNames.end() ? std::nullopt : std::optional(static_cast<Kind>(found - kKindNames.begin()));
}

CalleeRef seal(Callee callee, const Origin& origin) {
  check_regions(callee, origin);
  const std::string text = to_string(callee, /*origins=*/false);
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  callee.digest = {hash.low64, hash.high64};
  return {std::make_shared<const Callee>(std::move(callee))};
}

Attributes call_attributes(Callee callee, const Origin& origin) {
  const std::vector<Symbol> all = callee.regions.front().symbols;
  Shape sizes;
  Shape renamed(all.size());
  std::vector<Symbol> kept;
  for (const int id : symbols_used(callee.regions)) {
    renamed.at(id) = Expr::symbol(static_cast<int>(kept.size()));
    kept.push_back({fmt::format("s{}", kept.size()), all[id].hint});
    sizes.push_back(Expr::symbol(id));
  }
  for (Graph& region : callee.regions) region = with_symbols(region, renamed, kept);
  return {attr::kCallee(seal(std::move(callee), origin)), attr::kSizes(std::move(sizes))};
}

std::vector<TensorType> call_types(std::span<const TensorType> operands, const Attributes& attributes,
                                   const Origin& origin) {
  const Callee& callee = *attributes[attr::kCallee];
  const Shape& sizes = attributes[attr::kSizes];
  if (sizes.size() != callee.regions.front().symbols.size())
    fail(origin, "the callee has {} symbols, but is given {} sizes", callee.regions.front().symbols.size(),
         sizes.size());

  const std::vector<TensorType> wanted = at_sizes(callee.operand_types(), sizes);
  int fewest = static_cast<int>(wanted.size());
  while (callee.kind == Kind::Blocks && fewest > 0 && callee.result_in_place_of(fewest - 1)) --fewest;
  if (std::ssize(operands) < fewest || operands.size() > wanted.size())
    fail(origin, "the callee takes {} operands, not {}", wanted.size(), operands.size());
  for (size_t i = 0; i < operands.size(); ++i)
    require_type(origin, fmt::format("operand {}", i), operands[i], wanted[i]);
  return at_sizes(callee.result_types(), sizes);
}

Graph with_symbols(const Graph& graph, const Shape& sizes, std::vector<Symbol> symbols) {
  Graph result;
  result.symbols = std::move(symbols);
  result.outputs = graph.outputs;
  result.updates = graph.updates;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    node.types = at_sizes(std::move(node.types), sizes);
    node.attributes = node.attributes.with_sizes([&](const Expr& size) { return at_sizes(size, sizes); });
    if (node.op == Op::Input) {
      result.add_input(graph.inputs().at(result.inputs().size()).name, node.types[0], node.origin);
    } else {
      result.append(std::move(node));
    }
  }
  return result;
}

bool is_checked(const Node& node) {
  return divides_integers(node.op, node.types[0].dtype) || node.op == Op::Load || node.op == Op::Store;
}

}  // namespace hagane::ir
