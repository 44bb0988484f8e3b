// One forward pass through a wrapper. A unit is gathered when an op first reads one of its parameters, so no module
// needs a hook, and a parameter may be read from anywhere.

#include <map>

#include "frontend/core/enclosure.h"
#include "frontend/core/substitution.h"
#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/collectives.h"
#include "frontend/distributed/parallel_model.h"
#include "frontend/distributed/parameter_copies.h"
#include "frontend/distributed/reduction_node.h"
#include "frontend/saving/keeper.h"

namespace hagane::detail {
namespace {

using Kind = ir::Collective::Kind;

/// At stage 3 the tape holds a second gather in place of a parameter, which runs when the backward pass reads it.
class Regatherer : public Keeper {
 public:
  /// Gives the token of the second gather.
  Value add(const Value& gathered) {
    std::vector<Value> operands = gathered.node->operands;
    operands.back() = fresh_token();
    const Value twin = again(gathered, std::move(operands));
    twins_[gathered.node->serial] = twin.node;
    return {twin.node, static_cast<int>(twin.node->types.size()) - 1};
  }

  Value keep(const Value& value) override {
    std::vector<Value> chain = {value};
    while (is_derived(*chain.back().node)) chain.push_back(chain.back().node->operands[0]);
    const auto twin = twins_.find(chain.back().node->serial);
    if (twin == twins_.end()) return keep_outside(value);
    Value result = {twin->second, chain.back().result};
    for (chain.pop_back(); !chain.empty(); chain.pop_back()) result = again(chain.back(), {result});
    return result;
  }

 private:
  static bool is_derived(const Node& node) {
    return !node.is_leaf() && (node.op == ir::Op::Cast || ir::info(node.op).kind == ir::OpKind::View);
  }

  std::map<uint64_t, std::shared_ptr<Node>> twins_;  // by the serial of the first
};

}  // namespace

class ParallelPass : public Substitution {
 public:
  /// It needs an OpScope.
  explicit ParallelPass(ParallelModel& model) : model_(model), takes_gradients_(context().grad_enabled) {
    const Pause pause;
    model.require_unchanged();
    if (!takes_gradients_) return;
    if (model.stage == 3 && model.group.size() > 1) regatherer_.emplace();
    if (model.stage > 1) return;
    const bool syncs = model.syncs();
    model.is_average_due.set(syncs ? 1 : 0);
    // What has been collected has to travel anyway, so this pass's gradients wait and go with it.
    averages_early_ = syncs && model.has_collected.get() == 0;
    if (model.stage > 0) return;
    // Only at the end of the backward pass is it known what a rank has used. Hooks are to see local gradients.
    averages_early_ = averages_early_ && !model.finds_unused && !has_hooks(model.units.front());
    if (!syncs || !model.repeats_buffers) return;
    const OutsideEnclosures outside;
    const ScopedValue blamed(context().origin, model.origin);
    model.broadcast_buffers();
  }

  ~ParallelPass() override {
    const OpScope scope("forward", Location());
    try {
      if (!has_finished_) copies_.write_back();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the call's own exception is under way
    }
    copies_.clear();
    visits_.clear();
    ahead_ = {};
    regatherer_.reset();
    if (model_.stage > 0) flush_soon();
  }

  void finish() {
    const OpScope scope("forward", Location());
    has_finished_ = true;
    copies_.write_back();
  }

  std::optional<DType> input_dtype() const { return model_.precision.param_dtype; }

 private:
  /// A unit's parameters as the model sees them.
  struct Visit {
    std::vector<Tensor> tensors;
    Value gathered;  // while it is held, a flush leaves the gather in its storages, where the Regatherer knows it
    uint64_t last_op = 0;
  };

  const Tensor* find(const TensorImpl& tensor) override {
    if (model_.stage == 0 && !input_dtype() && !(takes_gradients_ && averages_early_)) return nullptr;
    const auto place = model_.places.find(&tensor);
    if (place == model_.places.end()) return nullptr;
    const auto [unit, position] = place->second;
    if (!visits_.contains(unit)) {
      const OpScope scope("forward", Location());
      const OutsideEnclosures outside;
      const ScopedValue blamed(context().origin, model_.origin);
      const ScopedValue taping(context().grad_enabled, takes_gradients_);
      if (model_.stage == 3) forget_earlier_units();
      visits_.emplace(unit, visit(model_.units[unit]));
    }
    Visit& found = visits_.at(unit);
    found.last_op = context().op;
    latest_unit_ = unit;
    return &found.tensors[position];
  }

  /// A compiled program frees a unit after its last use. This is for the flushes of lazy code.
  void forget_earlier_units() {
    std::erase_if(visits_, [&](const auto& entry) {
      return !model_.units[entry.first].is_rest && entry.first != latest_unit_ && entry.second.last_op != context().op;
    });
    copies_.write_back();
  }

  Visit visit(const ParallelModel::Unit& unit) {
    ir::Collective gather = model_.collective(Kind::AllGather);
    std::vector<Value> values;
    std::vector<ir::Shape> shapes;
    for (const ParallelModel::Parameter& parameter : unit.parameters) {
      const Value own = read(impl_of(parameter.tensor)).value;
      values.push_back(is_floating_point(own.type().dtype) && input_dtype() ? cast_value(own, *input_dtype()) : own);
      shapes.push_back(parameter.shape);
      gather.tags.push_back(parameter.tag);
    }
    if (model_.stage > 0) values = record_collective(gather, std::move(values), shapes, model_.device);

    const std::vector<Edge> edges = put_reduction_on_tape(unit);
    if (regatherer_) ahead_ = regatherer_->add(values.front());
    Visit made = {.gathered = values.front()};
    for (size_t i = 0; i < values.size(); ++i) {
      const TensorImpl& own = impl_of(unit.parameters[i].tensor);
      const bool is_same = model_.stage == 0 && values[i].type().dtype == own.layout->dtype;
      made.tensors.push_back(
          is_same ? Access::wrap(make_impl(own.storage, make_base(own.layout, edges[i])))
                  : make_tensor({values[i], edges[i]}, identity_order(values[i].type().rank()), model_.device));
      if (!is_same) copies_.add(unit.parameters[i], made.tensors.back());
    }
    return made;
  }

  static bool has_hooks(const ParallelModel::Unit& unit) {
    return std::ranges::any_of(unit.parameters, &ParallelModel::Parameter::has_hooks);
  }

  /// Gives the edge of each parameter.
  std::vector<Edge> put_reduction_on_tape(const ParallelModel::Unit& unit) {
    std::vector<Edge> edges(unit.parameters.size());
    if (!takes_gradients_) return edges;
    const bool averages = averages_early_ || (model_.stage == 1 && has_hooks(unit));  // those of a shard take shards
    const bool uses_inlets = model_.stage == (averages ? 0 : 1);
    ReductionNode::Plan plan = {{},
                                averages ? std::optional(model_.reduction()) : std::nullopt,
                                averages && model_.finds_unused,
                                model_.device,
                                model_.overlaps ? ahead_ : Value()};
    std::vector<size_t> trained;
    std::vector<Edge> leaves;
    for (size_t i = 0; i < edges.size(); ++i) {
      const ParallelModel::Parameter& parameter = unit.parameters[i];
      if (!parameter.tensor.requires_grad()) continue;
      trained.push_back(i);
      leaves.push_back(impl_of(uses_inlets ? parameter.inlet : parameter.tensor).base->edge);
      plan.routes.push_back(
          {parameter.tag, {model_.reduce_dtype(parameter), parameter.shape}, type_of(parameter.tensor)});
    }
    if (trained.empty()) return edges;
    const auto node = make_tape_node<ReductionNode>(std::move(leaves), std::move(plan));
    for (int result = 0; result < std::ssize(trained); ++result) edges[trained[result]] = {node, result};
    return edges;
  }

  ParallelModel& model_;
  bool takes_gradients_;
  bool averages_early_ = true;  // on the tape, and not once the backward pass is over
  bool has_finished_ = false;
  std::optional<Regatherer> regatherer_;
  std::map<size_t, Visit> visits_;  // by unit
  ParameterCopies copies_{model_};
  size_t latest_unit_ = 0;
  Value ahead_;  // the token of the second gather of the unit that was visited last
};

WrappedCall::WrappedCall(ParallelModel& model) {
  const OpScope scope("forward", Location());
  pass_ = std::make_unique<ParallelPass>(model);
}

WrappedCall::~WrappedCall() = default;

void WrappedCall::finish() const { pass_->finish(); }

Tensor WrappedCall::converted(const Tensor& input) const {
  const std::optional<DType> dtype = pass_->input_dtype();
  return dtype && input.defined() && is_floating_point(input.dtype()) ? input.to(*dtype) : input;
}

Tensor WrappedCall::whole(const Tensor& result) const {
  const OpScope scope("forward", Location());
  const Tensor* const seen = result.defined() ? Substitution::of(*Access::impl(result)) : nullptr;
  return seen != nullptr ? *seen : result;
}

}  // namespace hagane::detail
