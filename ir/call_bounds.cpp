#include "ir/call_bounds.h"

#include <algorithm>

#include "ir/callee.h"
#include "ir/interpreter.h"

namespace hagane::ir {
namespace {

/// Nothing, if the run could have taken another course.
using Outcome = std::optional<std::vector<Bounded>>;

class Caller {
 public:
  Caller(const Callee& callee, Sizes symbols, Latitude latitude)
      : regions_(callee.regions), symbols_(std::move(symbols)), latitude_(latitude) {}

  Outcome branch(std::vector<Bounded> operands) const {
    if (!operands[0].is_exact()) return std::nullopt;
    const Graph& taken = regions_[operands[0].value[0].integer() != 0 ? 0 : 1];
    operands.erase(operands.begin());
    return bound_graph(taken, std::move(operands), symbols_, latitude_);
  }

  Outcome loop(std::vector<Bounded> state) const {
    for (;;) {
      const Bounded goes_on = bound_graph(regions_[0], state, symbols_, latitude_).front();
      if (!goes_on.is_exact()) return std::nullopt;
      if (goes_on.value[0].integer() == 0) return state;
      std::ranges::move(bound_graph(regions_[1], state, symbols_, latitude_), state.begin());
    }
  }

  Outcome blocks(std::vector<Bounded> inputs) const {
    const Graph& body = regions_[0];
    inputs.insert(inputs.begin(), kGridAxes, Bounded::exactly(Array(DType::Int64, {})));
    while (inputs.size() < body.inputs().size()) {
      inputs.push_back(Bounded::exactly(Array(body.type(body.inputs()[inputs.size()].value), symbols_)));
      std::ranges::fill(inputs.back().radius, kUnknown);
    }
    Sizes grid;
    for (const Port& size : body.outputs)
      grid.push_back(std::max<int64_t>(interpret(body.producer(size.value), {}, symbols_)[0].integer(), 0));
    for (int64_t program = 0; program < grid[0] * grid[1] * grid[2]; ++program) {
      for (int64_t axis = 0, rest = program; axis < kGridAxes; rest /= grid[axis++])
        inputs[axis].value.set(0, {DType::Int64, rest % grid[axis]});
      if (!run_program(inputs)) return std::nullopt;
    }
    std::vector<Bounded> results;
    for (const Update& update : body.updates) results.push_back(std::move(inputs[update.input]));
    return results;
  }

 private:
  /// Its stores write to the inputs. False if an address or a mask is in doubt.
  bool run_program(std::vector<Bounded>& inputs) const {
    const Graph& body = regions_[0];
    std::vector<Bounded> computed(body.size());
    std::vector<Bounded*> values(body.size());
    for (size_t i = 0; i < inputs.size(); ++i) values[body.inputs()[i].value.node] = &inputs[i];
    for (NodeId id = 0; id < body.size(); ++id) {
      const Node& node = body[id];
      std::vector<const Bounded*> x;
      for (const Value operand : node.operands) x.push_back(values[operand.node]);
      if (info(node.op).kind != OpKind::Call) {
        if (node.op != Op::Input) values[id] = &(computed[id] = bound_node(node, x, symbols_, latitude_));
        continue;
      }
      if (!x[1]->is_exact() || !x[2]->is_exact()) return false;
      const bool stores = node.op == Op::Store;
      values[id] = stores ? values[node.operands[0].node] : &(computed[id] = *x[3]);
      for (int64_t i = 0; i < x[1]->value.count(); ++i) {
        const int64_t place = x[1]->value[i].integer();
        if (x[2]->value[i].integer() == 0) continue;
        if (place < 0 || place >= x[0]->value.count()) return false;  // the interpreter reports it
        const Bounded& source = *x[stores ? 3 : 0];
        values[id]->value.set(stores ? place : i, source.value[stores ? i : place]);
        values[id]->radius[stores ? place : i] = source.radius[stores ? i : place];
      }
    }
    return true;
  }

  const std::vector<Graph>& regions_;
  Sizes symbols_;
  Latitude latitude_;
};

}  // namespace

Bounded bound_invoke(const Node& node, std::span<const Bounded* const> operands, std::span<const int64_t> symbols,
                     Latitude latitude) {
  const Callee& callee = *node.attributes[attr::kCallee];
  const Caller caller(callee, evaluate(node.attributes[attr::kSizes], symbols), latitude);
  std::vector<Bounded> inputs;
  std::vector<const Array*> values;
  for (const Bounded* operand : operands) {
    inputs.push_back(*operand);
    values.push_back(&operand->value);
  }
  const bool is_repeatable = callee.is_external() && std::ranges::all_of(inputs, &Bounded::is_exact);
  Outcome outcome;
  if (callee.kind == Callee::Kind::Branch) {
    outcome = caller.branch(std::move(inputs));
  } else if (callee.kind == Callee::Kind::Loop) {
    outcome = caller.loop(std::move(inputs));
  } else if (callee.kind == Callee::Kind::Blocks) {
    outcome = caller.blocks(std::move(inputs));
  }
  if (outcome) return std::move((*outcome)[node.attributes[attr::kResult]]);
  Bounded result = Bounded::exactly(interpret(node, values, symbols));
  if (!is_repeatable) std::ranges::fill(result.radius, kUnknown);
  return result;
}

}  // namespace hagane::ir
