#pragma once

#include "frontend/core/access.h"
#include "frontend/core/storage.h"
#include "frontend/core/tape.h"

namespace hagane {
class DispatchMode;
}

namespace hagane::detail {

/// The history that a tensor shares with its views. The steps of a view go on the tape when it is read, and again
/// after each write to the base, so that it follows that.
struct Base {
  std::shared_ptr<const Layout> layout;
  Edge edge;             // null unless it requires grad
  bool is_leaf = false;  // `edge` is its own Sink
  Edge idle_sink;        // that of a leaf that has stopped requiring grad, which keeps its hooks
  std::shared_ptr<TensorImpl> grad;
  bool retains_grad = false;
  Device device;   // of its grad, if it can have one
  int input = -1;  // if it stands for an input of the trace
  uint64_t enclosure = 0;
};

/// Where a step is on the tape. The views that are made from a view share those of its steps, so that their gradients
/// pass through it.
struct ViewHistory {
  ir::Origin origin;
  uint64_t op;
  uint64_t region;
  Edge from = {};
  Edge edge = {};
  bool is_bypassed = false;  // by a view that is read from the storage by its layout
};

/// One op on the way from a base to a view.
struct ViewStep {
  ir::Op op;
  ir::Attributes attributes;
  std::shared_ptr<ViewHistory> history = {};
};

struct TensorImpl : std::enable_shared_from_this<TensorImpl> {
  std::shared_ptr<Storage> storage;
  std::shared_ptr<Base> base;
  std::shared_ptr<const Layout> layout;

  bool is_view = false;
  /// Where in the storage `steps` start, if not from the base.
  std::shared_ptr<const Layout> anchor;
  mutable std::shared_ptr<ViewHistory> anchor_history;  // once it is needed
  std::vector<ViewStep> steps;
  std::shared_ptr<Base> retained;  // has the grad of a view that retains it

  std::shared_ptr<DispatchMode> handler;  // of a wrapped tensor

  uint32_t trace = 0;  // the id of the trace that made it, while that lasts

  /// The same for all that are one tensor to the user.
  const void* identity() const { return is_view ? static_cast<const void*>(this) : base.get(); }
};

/// What a handle stands for here: while tracing, a real tensor is captured and its stand-in given. Refuses an
/// undefined tensor.
TensorImpl& impl_of(const Tensor& tensor);

std::shared_ptr<Base> make_base(std::shared_ptr<const Layout> layout, Edge edge = {});
/// A tensor that is not a view.
std::shared_ptr<TensorImpl> make_impl(std::shared_ptr<Storage> storage, std::shared_ptr<Base> base);
/// A tensor with a storage of its own, whose dimensions lie in `order`. Without a device, it is on the op's.
Tensor make_tensor(const Variable& variable, const ir::Axes& order, Device device);
Tensor make_tensor(const Variable& variable, const ir::Axes& order);
Tensor make_tensor(const Variable& variable);
/// A view that `steps` lead to from `tensor`; without steps, one that is read from the storage by its layout.
Tensor make_view(const TensorImpl& tensor, Layout layout, std::optional<std::vector<ViewStep>> steps);
/// A tensor on the same storage without any history.
Tensor make_alias(const TensorImpl& tensor, Layout layout);

/// Says that a view has been made from this one whose gradient does not pass through it.
void bypass(const TensorImpl& view);
bool is_bypassed(const TensorImpl& view);

Variable read(const TensorImpl& tensor);
void write(const TensorImpl& tensor, const Variable& patch);
/// The part of a write that autograd sees.
void rewrite_history(const TensorImpl& tensor, const Variable& patch);

}  // namespace hagane::detail
