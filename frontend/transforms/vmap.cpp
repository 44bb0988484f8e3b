// The function is recorded for one example, and its graph is then given a leading axis. Its tape stays that of one
// example, so the derivative is the `vmap` of its derivative.

#include <hagane/transforms.h>

#include "autograd/batch.h"
#include "frontend/core/addressing.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/interception.h"
#include "frontend/core/replay.h"
#include "frontend/core/symbols.h"
#include "frontend/dispatch.h"
#include "frontend/transforms/regions.h"

namespace hagane::detail {
namespace {

/// What is recorded for one example.
struct Example {
  uint64_t region;
  ir::Expr count;
  std::vector<Variable> batches = {};     // the arguments, with the examples along their first axis
  std::vector<Variable> parameters = {};  // one example of each
  std::vector<Variable> results = {};
  std::shared_ptr<DispatchMode> handler = {};  // of a wrapped argument

  /// Inside the region.
  Variable add_parameter(const Variable& batch) {
    ir::TensorType type = batch.type();
    type.shape.erase(type.shape.begin());
    batches.push_back(batch);
    const Edge sink = batch.edge ? Edge{std::make_shared<Sink>(std::weak_ptr<Base>())} : Edge{};
    return parameters.emplace_back(Variable{make_placeholder(type), sink});
  }
};

/// Dispatch modes see the ops of the batch, and not those of the example.
struct OneExample : Enclosure {
  explicit OneExample(uint64_t number) : Enclosure("vmap", number) { allows_random = false; }

  ScopedValue<const DispatchModeGuard*> unseen{context().modes, nullptr};
};

std::vector<Variable> record_vmap(const Example& example);

/// Its inputs are those of the batches, and then the edges that all examples share.
class VmapNode : public TapeNode {
 public:
  VmapNode(std::vector<Edge> edges, Example example)
      : TapeNode(std::move(edges), static_cast<int>(example.results.size())), example_(std::move(example)) {}

  std::vector<Variable> backward(std::vector<Variable> gradients) override {
    const size_t mapped = example_.parameters.size();
    Example derivative = {example_.region, example_.count, example_.batches, example_.parameters, {}, example_.handler};
    std::vector<Edge> targets = inputs;
    std::ranges::copy(edges_of(example_.parameters), targets.begin());
    std::vector<size_t> reached;
    {
      const OneExample enclosure(example_.region);
      for (Variable& gradient : gradients) {
        if (gradient.value) gradient = derivative.add_parameter(gradient);
      }
      const std::vector<Variable> arrived =
          propagate_to(targets, edges_of(example_.results), std::move(gradients), true, example_.region);
      for (size_t i = 0; i < arrived.size(); ++i) {
        if (!arrived[i].value) continue;
        reached.push_back(i);
        derivative.results.push_back(arrived[i]);
      }
    }
    std::vector<Variable> all(inputs.size());
    const std::vector<Variable> batched = record_vmap(derivative);
    for (size_t i = 0; i < reached.size(); ++i) {
      all[reached[i]] = reached[i] < mapped ? batched[i]
                                            : reshape(apply(ir::Op::Sum, {batched[i]}, {ir::attr::kAxes({0})}),
                                                      derivative.results[i].type().shape);
    }
    return all;
  }

  void release() override { example_ = {}; }
  bool is_spent() const override { return example_.region == 0; }

  void visit(const TapeVisitor& visitor) override {
    example_.count = visitor.size(example_.count);
    for (std::vector<Variable>* variables : {&example_.batches, &example_.parameters, &example_.results}) {
      for (auto& [value, edge] : *variables) {
        visitor.value(value);
        visitor.edge(edge);
      }
    }
  }
  std::shared_ptr<TapeNode> clone() const override { return std::make_shared<VmapNode>(*this); }

 private:
  Example example_;
};

std::vector<Variable> record_vmap(const Example& example) {
  const Recording recording = {example.region, values_of(example.parameters), values_of(example.results)};
  const Regions regions = close_over({&recording, 1});
  std::vector<Value> operands = values_of(example.batches);
  std::vector<bool> mapped(operands.size(), true);
  operands.insert(operands.end(), regions.captured.begin(), regions.captured.end());
  mapped.resize(operands.size(), false);
  const ir::Graph graph = autograd::batch(regions.graphs[0], mapped, simplified_size(example.count));

  Known known(graph.size());
  for (size_t i = 0; i < operands.size(); ++i) known[graph.inputs()[i].value.node] = {{operands[i]}};
  std::vector<ir::Value> outputs;
  for (const ir::Port& output : graph.outputs) outputs.push_back(output.value);
  const auto finish = [&](const Value& first, const std::vector<Variable>& given) {
    context().must_flush |= first.node->op == ir::Op::Call;  // it may be of an opaque op
    return intercept(first, put_on_tape(first, given), example.handler);
  };
  std::vector<Variable> results = record_graph(graph, std::move(known), outputs, {.finish = finish});

  const std::vector<Edge> inner = edges_of(example.results);
  if (!context().grad_enabled || std::ranges::count(inner, Edge{}) == std::ssize(inner)) return results;
  std::vector<Edge> shared;
  add_edges_leaving(example.region, inner, shared);
  std::vector<Edge> edges = edges_of(example.batches);
  edges.insert(edges.end(), shared.begin(), shared.end());
  if (std::ranges::count(edges, Edge{}) == std::ssize(edges)) return results;
  const auto node = make_tape_node<VmapNode>(std::move(edges), example);
  for (int i = 0; i < std::ssize(results); ++i) {
    if (inner[i]) results[i].edge = {node, i};
  }
  return results;
}

/// The order of axes that takes axis `from` to `to`.
ir::Axes moving(int rank, int64_t from, int64_t to) {
  ir::Axes order = identity_order(rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

/// Each mapped argument with its examples first, and a null Variable for the others.
std::vector<Variable> batches_of(const std::vector<Tensor>& arguments, const VmapOptions& options, ir::Expr& count) {
  if (!options.in_dims.empty() && options.in_dims.size() != arguments.size())
    fail("has {} in_dims for {} arguments", options.in_dims.size(), arguments.size());
  std::vector<std::pair<size_t, int64_t>> mapped;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<int64_t> dim = options.in_dims.empty() ? 0 : options.in_dims[i];
    if (!dim) continue;
    if (arguments[i].dim() == 0) fail("argument {}, {}, has no dimension to map over", i, describe(arguments[i]));
    const ir::Expr size = shape_of(arguments[i])[mapped.emplace_back(i, wrap_dim(*dim, arguments[i].dim())).second];
    if (mapped.size() == 1) count = size;
    if (!same_size(size, count))
      fail("argument {} has {} examples, but argument {} has {}", i, size_hint(size), mapped[0].first,
           size_hint(count));
  }
  if (mapped.empty()) fail("maps over no argument");
  count = canonical_size(count);
  std::vector<Variable> batches(arguments.size());
  for (const auto& [i, dim] : mapped)
    batches[i] = permute(read_result(arguments[i]), moving(arguments[i].dim(), dim, 0));
  return batches;
}

}  // namespace

std::vector<Tensor> vmap(const TensorFunction& function, const VmapOptions& options,
                         const std::vector<Tensor>& arguments, Location where) {
  const OpScope scope("vmap", where);
  Example example = {unique_number(), 0};
  const std::vector<Variable> batches = batches_of(arguments, options, example.count);
  std::vector<Device> devices;
  std::vector<std::shared_ptr<DispatchMode>> handlers;
  {
    const OneExample enclosure(example.region);
    std::vector<Tensor> examples = arguments;
    for (size_t i = 0; i < batches.size(); ++i) {
      if (!batches[i].value) continue;
      if (!example.handler) example.handler = impl_of(arguments[i]).handler;
      const Variable parameter = example.add_parameter(batches[i]);
      examples[i] = make_tensor(parameter, identity_order(parameter.type().rank()), arguments[i].device());
    }
    const std::vector<Tensor> given = (UserScope(), function(examples));
    for (size_t i = 0, next = 0; i < batches.size(); ++i) {
      if (batches[i].value && impl_of(examples[i]).storage->value != example.parameters[next++].value)
        fail("the function writes to argument {}; write to a clone of it", i);
    }
    for (const Tensor& result : given) {
      example.results.push_back(read_result(result));
      devices.push_back(result.device());
      handlers.push_back(impl_of(result).handler);
    }
  }
  const Dims& out_dims = options.out_dims;
  if (out_dims.size() != 1 && out_dims.size() != example.results.size())
    fail("has {} out_dims for {} results", out_dims.size(), example.results.size());
  std::vector<Tensor> results;
  for (const Variable& result : record_vmap(example)) {
    const int rank = result.type().rank();
    const Variable moved = permute(result, moving(rank, 0, wrap_dim(out_dims[results.size() % out_dims.size()], rank)));
    results.push_back(make_tensor(moved, identity_order(rank), devices[results.size()]));
    impl_of(results.back()).handler = example.handler ? example.handler : handlers[results.size() - 1];
  }
  return results;
}

}  // namespace hagane::detail
