#include <hagane/checkpoint.h>

#include <map>
#include <set>

#include "codegen/verify/verify.h"
#include "frontend/compile/retrace.h"
#include "frontend/compile/trace.h"
#include "frontend/core/flush.h"
#include "frontend/saving/keeper.h"
#include "ir/callee.h"
#include "runtime/offload.h"

namespace hagane {
namespace detail {
namespace {

using ir::Op;

constexpr int64_t kFewestBytes = 64 << 10;

/// How many tickets this thread's lazy code holds. Each call that stores is numbered by it, since the compiler would
/// merge two of equal values, and give one of them a copy of the other's ticket, which stands for nothing.
thread_local int64_t tickets_held = 0;

/// Of the call that stores a value of that type and gives a ticket, or of the one that gives the value for the ticket.
ir::Attributes call_of(std::string_view name, const ir::TensorType& type, Device device, int64_t number = 0) {
  ir::Graph signature;
  ir::TensorType given = {type.dtype, {}};
  for (int axis = 0; axis < type.rank(); ++axis) {
    signature.symbols.push_back({fmt::format("s{}", axis)});
    given.shape.push_back(ir::Expr::symbol(axis));
  }
  ir::TensorType result = {DType::Int64, {}};
  if (name == runtime::kLoadOffloaded) std::swap(given, result);
  signature.add_input("given", given);
  const ir::Attributes zeros = {ir::attr::kShape(result.shape), ir::attr::kValue(ir::Literal(result.dtype, 0))};
  signature.outputs.push_back({"result", signature.add(Op::Constant, {}, zeros)});
  const auto kind = device.is_cuda() ? ir::Callee::Kind::ExternalCuda : ir::Callee::Kind::External;
  ir::Callee callee = {kind, {std::move(signature)}, std::string(name), {ir::Literal(DType::Int64, number)}};
  return {ir::attr::kCallee(seal(std::move(callee), current_origin())), ir::attr::kSizes(type.shape)};
}

/// Whether the node's operand is the better thing to store: it is no larger, or it is in memory anyway.
bool is_derived(const Node& node) {
  if (node.is_leaf()) return false;
  if (node.op != Op::Cast) return ir::info(node.op).kind == ir::OpKind::View;
  const Value& source = node.operands[0];
  return source.node->is_leaf() || element_size(source.type().dtype) <= element_size(node.types[0].dtype);
}

class Offloader : public Keeper {
 public:
  explicit Offloader(const std::vector<Tensor>& inputs) {
    runtime::bind_offloading();
    if (context().trace != nullptr) return;
    for (const Tensor& input : inputs) {
      if (!input.defined()) continue;
      const TensorImpl& self = impl_of(input);
      if (self.base->edge && !self.base->is_leaf) activations_.insert(value_of(*self.storage).node->serial);
    }
  }

  ~Offloader() override { tickets_held -= std::ssize(tickets_); }
  Offloader(const Offloader&) = delete;
  Offloader& operator=(const Offloader&) = delete;

  Value keep(const Value& value) override {
    std::vector<Value> chain = {value};
    while (is_derived(*chain.back().node)) chain.push_back(chain.back().node->operands[0]);
    if (!is_worth_storing(chain.back())) return keep_outside(value);
    Value& loaded = loaded_[{chain.back().node->serial, chain.back().result}];
    if (!loaded) loaded = store(chain.back());
    Value result = loaded;
    for (chain.pop_back(); !chain.empty(); chain.pop_back()) result = again(chain.back(), {result});
    return result;
  }

  void finish() override {
    for (const auto& ticket : tickets_) settle(*ticket);
  }

 private:
  /// Parameters and the caller's data stay in memory whatever happens here.
  bool is_worth_storing(const Value& value) const {
    // A ticket is known by its address, and verify mode works on copies.
    if (is_tracing_to_verify || codegen::verifies_everything()) return false;
    const Node& node = *value.node;
    if (node.is_leaf() ? !activations_.contains(node.serial) : node.operands.empty()) return false;
    const auto is_large = [](const ir::TensorType& type) { return size_hint(ir::byte_count(type)) >= kFewestBytes; };
    // A node that has been computed holds all its results, so a small one would keep a large one in memory.
    return context().trace != nullptr ? is_large(value.type()) : std::ranges::any_of(node.types, is_large);
  }

  Value store(const Value& value) {
    const Trace* trace = context().trace;
    const Device device = trace != nullptr ? trace->device : context().site.device;
    const Value ticket = make_node(Op::Call, {value}, call_of(runtime::kOffload, value.type(), device, tickets_held));
    if (trace == nullptr) {
      tickets_.push_back(make_storage(ticket, device));
      ++tickets_held;
    }
    return on_demand(make_node(Op::Call, {ticket}, call_of(runtime::kLoadOffloaded, value.type(), device)));
  }

  std::set<uint64_t> activations_;  // the serials of the function's inputs that have a history
  std::map<std::pair<uint64_t, int>, Value> loaded_;
  std::vector<std::shared_ptr<Storage>> tickets_;  // lazy code computes only what a storage holds
};

}  // namespace

std::unique_ptr<Keeper> make_offloader(const std::vector<Tensor>& inputs) {
  return std::make_unique<Offloader>(inputs);
}

}  // namespace detail

void set_offload_folder(const std::string& path) { runtime::set_offload_folder(path); }

}  // namespace hagane
