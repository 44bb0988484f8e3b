#include "frontend/distributed/collectives.h"

#include <cmath>
#include <map>

#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/enclosure.h"
#include "frontend/transforms/regions.h"
#include "runtime/distributed/job.h"
#include "runtime/distributed/watchdog.h"

namespace hagane {
namespace detail {
namespace {

namespace job = runtime::distributed;
using ir::Collective;
using Kind = Collective::Kind;
using Reduction = Collective::Reduction;

const ir::TensorType kTokenType = {DType::Int64, {}};

/// It holds the token of the latest collective. So a flush runs them all, and a trace captures and updates it.
const Tensor& latest_token(Device device) {
  static auto& tokens = *new std::map<int, Tensor>;
  const ScopedValue<Trace*> untraced(context().trace, nullptr);
  Tensor& token = tokens[device.is_cuda() ? device.index : -1];
  if (Access::impl(token)) return token;
  const int64_t zero = 0;
  auto storage = make_settled_storage(std::make_shared<const ir::TensorType>(kTokenType),
                                      copy_of(Device(), &zero, sizeof(zero), device, current_origin()));
  auto base = make_base(std::make_shared<const Layout>(contiguous_layout(kTokenType.dtype, {})));
  return token = Access::wrap(make_impl(std::move(storage), std::move(base)));
}

Variable apply_collective(const Collective& collective, const Variable& x, const ir::Shape& shape, Device device);

/// The loss is the sum of the ranks' losses, so the derivative of a collective is another.
class CollectiveNode : public TapeNode {
 public:
  CollectiveNode(const Variable& x, Collective collective, Device device)
      : TapeNode({x.edge}, 1), collective_(std::move(collective)), operand_(x.type()), device_(device) {}

  std::vector<Variable> backward(std::vector<Variable> gradients) override {
    const Kind kind = collective_.kind;
    Collective back = {.kind = kind == Kind::AllGather       ? Kind::ReduceScatter
                               : kind == Kind::ReduceScatter ? Kind::AllGather
                                                             : Kind::AllReduce,
                       .reduction = kind == Kind::AllReduce ? collective_.reduction : Reduction::Sum,
                       .group = collective_.group,
                       .bucket_bytes = collective_.bucket_bytes,
                       .tags = collective_.tags};
    const Variable sum = apply_collective(back, gradients.front(), operand_.shape, device_);
    flush_soon();
    const auto filled = [&](int value) { return Variable{make_constant({operand_.dtype, value}, operand_.shape)}; };
    if (kind == Kind::ReduceScatter && collective_.reduction == Reduction::Avg)
      return {apply(ir::Op::Div, {sum, filled(job::size_of(back.group))})};
    if (kind != Kind::Broadcast || job::rank_in(back.group) == collective_.root) return {sum};
    // The other ranks read the sum too, so that theirs is not left out as dead code.
    const Variable never = reshape({make_scalar_leaf({DType::Bool, 0})}, ir::Shape(operand_.rank(), 1));
    return {apply(ir::Op::Select, {broadcast(never, operand_.shape), sum, filled(0)})};
  }

  void visit(const TapeVisitor& visitor) override { visitor.type(operand_); }
  std::shared_ptr<TapeNode> clone() const override { return std::make_shared<CollectiveNode>(*this); }

 private:
  Collective collective_;
  ir::TensorType operand_;
  Device device_;
};

Variable apply_collective(const Collective& collective, const Variable& x, const ir::Shape& shape, Device device) {
  Variable result = {record_collective(collective, {x.value}, {shape}, device).front()};
  if (!x.edge || !context().grad_enabled) return result;
  const bool is_linear = collective.reduction == Reduction::Sum || collective.reduction == Reduction::Avg;
  result.edge.node = is_linear ? make_tape_node<CollectiveNode>(x, collective, device)
                               : without_derivative({x.edge}, 1, "has a derivative only with Sum and Avg");
  return result;
}

/// Ranks wait for each other here, not wherever each happens to read the result.
Tensor communicate(Collective collective, distributed::ProcessGroup group, const Tensor& tensor,
                   const ir::Shape& shape) {
  constexpr int64_t kBucketBytes = 25 << 20;
  if (collective.reduction > Reduction::Max) fail("there is no ReduceOp {}", static_cast<int>(collective.reduction));
  if (collective.reduction == Reduction::Avg && !is_floating_point(tensor.dtype()))
    fail("cannot average {}; convert it to a floating-point dtype", describe(tensor));
  collective.group = GroupAccess::id(group);
  collective.bucket_bytes = kBucketBytes;
  collective.tags = {0};
  const Variable result = apply_collective(collective, read_result(tensor), shape, tensor.device());
  Tensor given = make_tensor(result, identity_order(result.type().rank()), tensor.device());
  if (context().enclosure == nullptr) synchronize();
  return given;
}

}  // namespace

Value fresh_token() { return make_scalar_leaf({kTokenType.dtype, 0}); }

std::vector<Value> record_collective(const Collective& collective, std::vector<Value> operands,
                                     const std::vector<ir::Shape>& shapes, Device device, const Value& after) {
  if (job::size_of(collective.group) == 1) {
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = reshape({operands[i]}, shapes[i]).value;
    return operands;
  }
  // An enclosure can write to nothing outside, so there a collective lives only if its results are read.
  const TensorImpl* const latest = context().enclosure == nullptr ? &impl_of(latest_token(device)) : nullptr;
  const Value token = latest != nullptr ? read(*latest).value : fresh_token();
  operands.push_back(after ? make_node(ir::Op::Add, {token, after}) : token);

  ir::CollectiveSignature signature = {.symbols = empty_region().symbols, .on_gpu = device.is_cuda()};
  for (const Value& operand : operands) signature.operands.push_back(operand.type());
  for (size_t i = 0; i < shapes.size(); ++i) signature.results.push_back({operands[i].type().dtype, shapes[i]});
  signature.results.push_back(kTokenType);
  const ir::Attributes attributes = collective_call(ir::kCollective, collective, signature, current_origin());
  std::vector<Value> results = values_of(results_of(make_node(ir::Op::Call, std::move(operands), attributes), nullptr));
  if (latest != nullptr) write(*latest, {results.back()});
  results.pop_back();
  return results;
}

void flush_soon() {
  if (context().trace == nullptr && context().enclosure == nullptr) context().must_flush = true;
}

}  // namespace detail

namespace distributed {

using namespace detail;

int ProcessGroup::rank() const { return job::rank_in(id_); }

int ProcessGroup::size() const { return job::size_of(id_); }

ProcessGroup ProcessGroup::split(int color, Location where) const {
  const OpScope scope("split", where);
  if (color < 0) fail("the color must be 0 or more, not {}", color);
  break_graph("a process group is made");
  synchronize();
  return GroupAccess::with_id(job::split(id_, color, current_origin()));
}

int local_rank() { return job::local_rank(); }

void set_timeout(double seconds, Location where) {
  const OpScope scope("set_timeout", where);
  if (std::isnan(seconds) || seconds <= 0) fail("the timeout must be above 0 seconds, not {}", seconds);
  job::set_timeout(seconds);
}

Tensor all_reduce(const Tensor& tensor, ReduceOp op, ProcessGroup group, Location where) {
  const OpScope scope("all_reduce", where);
  return communicate({Kind::AllReduce, static_cast<Reduction>(op)}, group, tensor, shape_of(tensor));
}

Tensor all_gather(const Tensor& tensor, ProcessGroup group, Location where) {
  const OpScope scope("all_gather", where);
  ir::Shape shape = shape_of(tensor);
  if (shape.empty()) shape = {1};
  shape[0] *= group.size();
  return communicate({Kind::AllGather}, group, tensor, shape);
}

Tensor reduce_scatter(const Tensor& tensor, ReduceOp op, ProcessGroup group, Location where) {
  const OpScope scope("reduce_scatter", where);
  ir::Shape shape = shape_of(tensor);
  const int ranks = group.size();
  if (shape.empty() || !same_size(floor_div(shape[0], ranks) * ranks, shape[0]))
    fail("cannot cut the first dimension of {} into {} equal parts", describe(tensor), ranks);
  shape[0] = floor_div(shape[0], ranks);
  return communicate({Kind::ReduceScatter, static_cast<Reduction>(op)}, group, tensor, canonical_shape(shape));
}

Tensor broadcast(const Tensor& tensor, int root, ProcessGroup group, Location where) {
  const OpScope scope("broadcast", where);
  if (root < 0 || root >= group.size()) fail("there is no rank {} among {}", root, group.size());
  return communicate({.kind = Kind::Broadcast, .root = root}, group, tensor, shape_of(tensor));
}

void barrier(ProcessGroup group, Location where) {
  const OpScope scope("barrier", where);
  require_no_enclosure("the ranks wait for each other");
  break_graph("the ranks wait for each other");
  synchronize();
  record_collective({.kind = Kind::Barrier, .group = GroupAccess::id(group)}, {}, {}, Device());
  synchronize();
}

}  // namespace distributed
}  // namespace hagane
