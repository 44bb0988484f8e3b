#include "frontend/core/interception.h"

#include <hagane/autograd.h>
#include <hagane/dispatch.h>

#include "frontend/core/addressing.h"
#include "frontend/core/op_node.h"
#include "frontend/core/symbols.h"
#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"
#include "ir/callee.h"
#include "ir/text.h"

namespace hagane {
namespace detail {

struct Interception {
  const Node& node;

  /// The innermost mode, which hands on to the others and finally to the handler; or else the handler.
  std::vector<Tensor> dispatch(const std::shared_ptr<DispatchMode>& handler) const {
    const DispatchModeGuard* guard = context().modes;
    std::vector<Tensor> operands;
    for (const Value& operand : node.operands) {
      operands.push_back(make_tensor({operand}));
      if (guard != nullptr) impl_of(operands.back()).handler = handler;
    }
    const ScopedValue rest(context().modes, guard != nullptr ? guard->outer_ : nullptr);
    const NoGradGuard below_autograd;
    const UserScope scope;
    return (guard != nullptr ? guard->mode_ : handler.get())->dispatch(DispatchedOp(*this), operands);
  }
};

std::vector<Variable> intercept(const Value& first, std::vector<Variable> results,
                                const std::shared_ptr<DispatchMode>& handler) {
  const ir::OpKind kind = ir::info(first.node->op).kind;
  if ((context().modes == nullptr && !handler) || kind == ir::OpKind::Source || kind == ir::OpKind::View)
    return results;
  const std::vector<Tensor> given = Interception{*first.node}.dispatch(handler);
  if (given.size() != results.size())
    fail("a dispatch mode gave {} results for {}, which has {}", given.size(), first.node->op, results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const ir::TensorType type = results[i].type();
    if (!given[i].defined() || given[i].dtype() != type.dtype || !same_shape(shape_of(given[i]), type.shape))
      fail("a dispatch mode gave {} for {}, not {}{}", describe(given[i]), first.node->op, type.dtype,
           describe(type.shape));
    results[i].value = crop({read(impl_of(given[i])).value}, simplified_shape(type.shape)).value;
  }
  if (auto* taped = dynamic_cast<OpNode*>(results.front().edge.node.get())) {
    taped->replace_result(results.front().value);
    taped->handler = handler;
  }
  return results;
}

}  // namespace detail

std::string_view DispatchedOp::name() const {
  const detail::Node& node = interception_->node;
  if (node.op != ir::Op::Call) return to_string(node.op);
  const ir::Callee& callee = *node.attributes[ir::attr::kCallee];
  return callee.is_external() ? callee.name : to_string(callee.kind);
}

std::string DispatchedOp::attributes() const {
  return interception_->node.op == ir::Op::Call ? "" : ir::to_string(interception_->node.attributes);
}

bool DispatchedOp::is_backward() const { return interception_->node.origin.backward; }

std::vector<Tensor> DispatchedOp::operator()(const std::vector<Tensor>& operands) const {
  const detail::Node& node = interception_->node;
  const detail::OpScope scope(node.origin.op, Location());
  const detail::ScopedValue blamed(detail::context().origin, node.origin);
  return detail::record_all(node.op, operands, node.attributes);
}

DispatchModeGuard::DispatchModeGuard(DispatchMode& mode)
    : mode_(&mode), outer_(std::exchange(detail::context().modes, this)) {}

DispatchModeGuard::~DispatchModeGuard() { detail::context().modes = outer_; }

Tensor wrap(const Tensor& tensor, std::shared_ptr<DispatchMode> handler, Location where) {
  const detail::OpScope scope("wrap", where);
  const detail::TensorImpl& self = detail::impl_of(tensor);
  Tensor view = make_view(self, *self.layout, {{{ir::Op::Reshape, {ir::attr::kShape(self.layout->sizes)}}}});
  detail::impl_of(view).handler = std::move(handler);
  return view;
}

Tensor unwrap(const Tensor& tensor, Location where) {
  const detail::OpScope scope("unwrap", where);
  return wrap(tensor, nullptr);
}

std::shared_ptr<DispatchMode> handler_of(const Tensor& tensor) { return detail::impl_of(tensor).handler; }

}  // namespace hagane
