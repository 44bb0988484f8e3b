// `cond` and `while_loop`. Where values exist they are plain C++, and elsewhere they become calls.

#include <hagane/ops.h>
#include <hagane/transforms.h>

#include "frontend/core/addressing.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/symbols.h"
#include "frontend/dispatch.h"
#include "frontend/transforms/regions.h"

namespace hagane {
namespace detail {
namespace {

struct Branch {
  uint64_t region;
  std::vector<Variable> results;
};

using Branches = std::array<Branch, 2>;

bool has_values() { return context().trace == nullptr && context().enclosure == nullptr; }

/// A bool of no dimensions.
Tensor as_predicate(const Tensor& tensor) {
  if (!tensor.defined() || !same_size(ir::element_count(shape_of(tensor)), 1))
    fail("the condition has to be one element, not {}", describe(tensor));
  const NoGradGuard untaped;
  return tensor.to(DType::Bool).reshape({});
}

std::vector<Variable> record_cond(const Value& predicate, const Branches& branches);

/// Its derivative is a `cond` of the branches' derivatives, each of which computes again what it needs.
class CondNode : public TapeNode {
 public:
  CondNode(std::vector<Edge> edges, Value predicate, const Branches& branches)
      : TapeNode(std::move(edges), static_cast<int>(branches[0].results.size())),
        predicate_(std::move(predicate)),
        regions_{branches[0].region, branches[1].region},
        results_{edges_of(branches[0].results), edges_of(branches[1].results)} {}

  std::vector<Variable> backward(std::vector<Variable> gradients) override {
    std::array<std::vector<Variable>, 2> arrived;
    for (const int side : {0, 1}) {
      const Enclosure enclosure("cond", regions_[side]);
      arrived[side] = propagate_to(inputs, results_[side], gradients, true, regions_[side]);
    }
    Branches branches = {Branch{regions_[0]}, Branch{regions_[1]}};
    std::vector<size_t> reached;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& either = arrived[0][i].value ? arrived[0][i].value : arrived[1][i].value;
      if (!either) continue;
      reached.push_back(i);
      const Variable zeros = {make_constant({either.type().dtype, 0}, either.type().shape)};
      for (const int side : {0, 1}) branches[side].results.push_back(arrived[side][i].value ? arrived[side][i] : zeros);
    }
    std::vector<Variable> all(inputs.size());
    if (reached.empty()) return all;
    const std::vector<Variable> chosen = record_cond(predicate_, branches);
    for (size_t i = 0; i < reached.size(); ++i) all[reached[i]] = chosen[i];
    return all;
  }

  void release() override {
    predicate_ = {};
    results_ = {};
  }
  bool is_spent() const override { return !predicate_; }

  void visit(const TapeVisitor& visitor) override {
    visitor.value(predicate_);
    for (std::vector<Edge>& edges : results_) std::ranges::for_each(edges, visitor.edge);
  }
  std::shared_ptr<TapeNode> clone() const override { return std::make_shared<CondNode>(*this); }

 private:
  Value predicate_;
  std::array<uint64_t, 2> regions_;
  std::array<std::vector<Edge>, 2> results_;
};

std::vector<Variable> record_cond(const Value& predicate, const Branches& branches) {
  std::vector<Recording> recordings;
  std::vector<Edge> leaving;
  for (const auto& [region, results] : branches) {
    recordings.push_back({region, {}, values_of(results)});
    if (context().grad_enabled) add_edges_leaving(region, edges_of(results), leaving);
  }
  Regions regions = close_over(recordings);
  regions.captured.insert(regions.captured.begin(), predicate);
  return record_call({ir::Callee::Kind::Branch, std::move(regions.graphs)}, std::move(regions.captured),
                     leaving.empty() ? nullptr : make_tape_node<CondNode>(leaving, predicate, branches));
}

/// What a function has given inside an enclosure, which no longer needs its tensors.
struct Given {
  std::vector<Variable> variables;
  std::vector<Device> devices;
  std::vector<std::shared_ptr<DispatchMode>> handlers;

  explicit Given(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      variables.push_back(read_result(tensor));
      devices.push_back(tensor.device());
      handlers.push_back(impl_of(tensor).handler);
    }
  }

  /// Names the sizes as `model` does, within the region.
  void require_like(const Given& model, uint64_t region, std::string_view own_name, std::string_view model_name) {
    if (variables.size() != model.variables.size())
      fail("{} gives {} tensors, but {} {}", own_name, variables.size(), model_name, model.variables.size());
    const ScopedValue inside(context().region, region);
    for (size_t i = 0; i < variables.size(); ++i) {
      const ir::TensorType own = variables[i].type();
      const ir::TensorType wanted = model.variables[i].type();
      if (own.dtype != wanted.dtype || !same_shape(own.shape, wanted.shape) || devices[i] != model.devices[i]) {
        fail("as tensor {}, {} gives {}{} on {}, but {} {}{} on {}", i, own_name, own.dtype, describe(own.shape),
             devices[i], model_name, wanted.dtype, describe(wanted.shape), model.devices[i]);
      }
      variables[i] = crop(variables[i], model.variables[i].type().shape);
    }
  }

  std::vector<Tensor> tensors_for(const std::vector<Variable>& results) const {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < results.size(); ++i) {
      tensors.push_back(make_tensor(results[i], identity_order(results[i].type().rank()), devices[i]));
      impl_of(tensors.back()).handler = handlers[i];
    }
    return tensors;
  }
};

std::vector<Tensor> call_user(const TensorFunction& function, const std::vector<Tensor>& arguments) {
  const UserScope scope;
  return function(arguments);
}

/// As a call gives them: new, and contiguous.
std::vector<Tensor> copies_of(const std::vector<Tensor>& tensors) {
  Given given(tensors);
  std::ranges::transform(given.variables, given.variables.begin(), with_own_edge);
  return given.tensors_for(given.variables);
}

Tensor condition_of(const TensorFunction& condition, const std::vector<Tensor>& carried) {
  const std::vector<Tensor> given = call_user(condition, carried);
  if (given.size() != 1) fail("the condition has to be one tensor, not {}", given.size());
  return as_predicate(given.front());
}

/// One of the two regions of a loop, on placeholders for what it carries.
template <class Function>
std::pair<Recording, Given> record_on(const Given& carried, const Function& function) {
  Enclosure enclosure("while_loop");
  enclosure.allows_random = false;
  std::vector<Variable> placeholders;
  for (const Variable& initial : carried.variables) placeholders.push_back({make_placeholder(initial.type())});
  return {Recording{enclosure.region, values_of(placeholders), {}}, Given(function(carried.tensors_for(placeholders)))};
}

std::vector<Tensor> record_loop(const TensorFunction& condition, const TensorFunction& body, const Given& carried) {
  auto [test, flag] =
      record_on(carried, [&](const auto& state) { return std::vector{condition_of(condition, state)}; });
  auto [step, next] = record_on(carried, [&](const auto& state) { return call_user(body, state); });
  next.require_like(carried, step.region, "the body", "the loop carries");
  test.results = values_of(flag.variables);
  step.results = values_of(next.variables);

  Regions regions = close_over(std::vector{test, step});
  for (const ir::Port& output : std::exchange(regions.graphs[1].outputs, {}))
    regions.graphs[1].updates.push_back({static_cast<int>(regions.graphs[1].updates.size()), output.value});
  std::vector<Value> operands = values_of(carried.variables);
  operands.insert(operands.end(), regions.captured.begin(), regions.captured.end());
  std::vector<Edge> edges = edges_of(carried.variables);
  add_edges_leaving(step.region, edges_of(next.variables), edges);
  const auto taped = without_derivative(std::move(edges), static_cast<int>(next.variables.size()),
                                        "has no derivative inside compile or vmap; detach its results");
  return carried.tensors_for(
      record_call({ir::Callee::Kind::Loop, std::move(regions.graphs)}, std::move(operands), taped));
}

}  // namespace

void require_argument_count(size_t taken, size_t given) {
  if (taken != given) ir::fail({}, "a function that takes {} tensors is given {}", taken, given);
}

std::vector<Tensor> cond(const Tensor& predicate, const TensorFunction& if_true, const TensorFunction& if_false,
                         const std::vector<Tensor>& operands, Location where) {
  const OpScope scope("cond", where);
  const Tensor flag = as_predicate(predicate);
  if (has_values()) return copies_of(call_user(flag.item<bool>() ? if_true : if_false, operands));

  const std::array regions = {unique_number(), unique_number()};
  const auto record = [&](const TensorFunction& branch, uint64_t region) {
    const Enclosure enclosure("cond", region);
    return Given(call_user(branch, operands));
  };
  const Given taken = record(if_true, regions[0]);
  Given other = record(if_false, regions[1]);
  other.require_like(taken, regions[1], "the false branch", "the true one");
  if (taken.variables.empty()) return {};
  return taken.tensors_for(record_cond(read(impl_of(flag)).value,
                                       {Branch{regions[0], taken.variables}, Branch{regions[1], other.variables}}));
}

}  // namespace detail

std::vector<Tensor> while_loop(const TensorFunction& condition, const TensorFunction& body, std::vector<Tensor> carried,
                               Location where) {
  using namespace detail;
  const OpScope scope("while_loop", where);
  if (carried.empty()) fail("has to carry at least one tensor");
  if (!has_values()) return record_loop(condition, body, Given(carried));
  carried = copies_of(carried);
  while (condition_of(condition, carried).item<bool>()) {
    std::vector<Tensor> next = call_user(body, carried);
    Given(next).require_like(Given(carried), 0, "the body", "the loop carries");
    carried = copies_of(next);
  }
  return carried;
}

}  // namespace hagane
