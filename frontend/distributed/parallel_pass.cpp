// One forward pass through a wrapper. A unit is gathered when an op first reads one of its parameters, so no module
// needs a hook, and a parameter may be read from anywhere.

#include <map>

#include "frontend/core/enclosure.h"
#include "frontend/core/substitution.h"
#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/collectives.h"
#include "frontend/distributed/parallel_model.h"
#include "frontend/distributed/reduction_node.h"
#include "frontend/distributed/shards.h"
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
  explicit ParallelPass(ParallelModel& model)
      : model_(model),
        takes_gradients_(context().grad_enabled),
        syncs_(model.stage > 1 || !takes_gradients_ || model.syncs.get() != 0) {
    if (!takes_gradients_) return;
    if (model.stage == 3 && model.group.size() > 1) regatherer_.emplace();
    if (model.stage > 1) return;
    has_collected_ = syncs_ && model.has_collected.get() != 0;
    model.has_collected.set(syncs_ ? 0 : 1);
    if (!syncs_ || !model.repeats_buffers) return;
    const OpScope scope("forward", Location());
    const OutsideEnclosures outside;
    const ScopedValue blamed(context().origin, model.origin);
    model.broadcast_buffers();
  }

  ~ParallelPass() override {
    const OpScope scope("forward", Location());
    visits_.clear();
    ahead_ = {};
    regatherer_.reset();
    if (model_.stage > 0) flush_soon();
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
  }

  Visit visit(const ParallelModel::Unit& unit) {
    ir::Collective gather = model_.collective(Kind::AllGather);
    std::vector<Value> values;
    std::vector<ir::Shape> shapes;
    for (const ParallelModel::Parameter& parameter : unit.parameters) {
      if (model_.stage > 0 && sharding_of(parameter.tensor) == nullptr)
        fail("a parameter has been moved to another device; move the model before it is wrapped");
      const Value own = read(impl_of(parameter.tensor)).value;
      values.push_back(is_floating_point(own.type().dtype) && input_dtype() ? cast_value(own, *input_dtype()) : own);
      shapes.push_back(parameter.shape);
      gather.tags.push_back(parameter.tag);
    }
    if (model_.stage > 0) values = record_collective(gather, std::move(values), shapes, unit.device);

    const std::vector<Edge> edges = put_reduction_on_tape(unit);
    if (regatherer_) ahead_ = regatherer_->add(values.front());
    Visit made = {.gathered = values.front()};
    for (size_t i = 0; i < values.size(); ++i) {
      const TensorImpl& own = impl_of(unit.parameters[i].tensor);
      const bool is_same = model_.stage == 0 && values[i].type().dtype == own.layout->dtype;
      made.tensors.push_back(
          is_same ? Access::wrap(make_impl(own.storage, make_base(own.layout, edges[i])))
                  : make_tensor({values[i], edges[i]}, identity_order(values[i].type().rank()), unit.device));
    }
    return made;
  }

  /// Gives the edge of each parameter.
  std::vector<Edge> put_reduction_on_tape(const ParallelModel::Unit& unit) {
    std::vector<Edge> edges(unit.parameters.size());
    std::vector<size_t> trained;
    std::vector<Edge> leaves;
    std::vector<ReductionNode::Gradient> gradients;
    for (size_t i = 0; i < edges.size() && takes_gradients_; ++i) {
      const auto& [tensor, shape, tag, collector] = unit.parameters[i];
      if (!tensor.requires_grad()) continue;
      const DType sent = model_.precision.reduce_dtype.value_or(input_dtype().value_or(tensor.dtype()));
      trained.push_back(i);
      leaves.push_back(impl_of(syncs_ ? tensor : collector).base->edge);
      gradients.push_back({tag, {sent, shape}, type_of(tensor), has_collected_ ? take_grad(collector) : Value()});
    }
    if (trained.empty()) return edges;
    std::optional<ir::Collective> collective;
    if (syncs_) collective = model_.collective(model_.stage == 0 ? Kind::AllReduce : Kind::ReduceScatter);
    const auto node = make_tape_node<ReductionNode>(std::move(leaves), std::move(gradients), std::move(collective),
                                                    unit.device, model_.overlaps ? ahead_ : Value());
    for (int result = 0; result < std::ssize(trained); ++result) edges[trained[result]] = {node, result};
    return edges;
  }

  /// Now, since the backward pass of a compiled function can change nothing but by the gradients that it gives.
  static Value take_grad(const Tensor& leaf) {
    const Tensor grad = leaf.grad();
    if (!grad.defined()) return {};
    leaf.set_grad({});
    return read(impl_of(grad)).value;
  }

  ParallelModel& model_;
  bool takes_gradients_;
  bool syncs_;
  bool has_collected_ = false;
  std::optional<Regatherer> regatherer_;
  std::map<size_t, Visit> visits_;  // by unit
  size_t latest_unit_ = 0;
  Value ahead_;  // the token of the second gather of the unit that was visited last
};

DataParallel::Pass::Pass(DataParallel& wrapper) : pass_(std::make_unique<ParallelPass>(*wrapper.model_)) {}

DataParallel::Pass::~Pass() = default;

Tensor DataParallel::Pass::convert(const Tensor& input) const {
  const std::optional<DType> dtype = pass_->input_dtype();
  return dtype && input.defined() && is_floating_point(input.dtype()) ? input.to(*dtype) : input;
}

void DataParallel::wrap(nn::Module& model, const distributed::DDPOptions& options, Location where) {
  const OpScope scope("DistributedDataParallel", where);
  model_ = std::make_shared<ParallelModel>(model, options);
}

void DataParallel::wrap(nn::Module& model, const distributed::FSDPOptions& options, Location where) {
  const OpScope scope("FullyShardedDataParallel", where);
  model_ = std::make_shared<ParallelModel>(model, options);
}

bool DataParallel::exchange_sync(bool syncs) {
  const bool previous = model_->syncs.get() != 0;
  model_->syncs.set(syncs ? 1 : 0);
  return previous;
}

}  // namespace hagane::detail
