#include "frontend/core/context.h"

#include <hagane/autograd.h>

#include <mutex>

#include "frontend/core/flush.h"
#include "frontend/dispatch.h"

namespace hagane {
namespace detail {
namespace {

std::mutex& recorder_lock() {
  static auto& mutex = *new std::mutex;  // static tensors are used until the very end
  return mutex;
}

}  // namespace

OpScope::OpScope(std::string_view name, Location where) : outer_site_(context().site) {
  Context& current = context();
  current.site.is_own = false;
  if (current.scope_depth++ > 0) return;
  recorder_lock().lock();
  current.origin = {name, where.file_name(), static_cast<int>(where.line())};
}

OpScope::~OpScope() {
  Context& current = context();
  if (current.scope_depth == 1) {
    if (current.trace == nullptr && (current.must_flush || current.pending_work >= kMaxPendingWork)) flush();
    current.origin = {};
    recorder_lock().unlock();
  }
  current.site = outer_site_;
  --current.scope_depth;
}

const ir::Origin& current_origin() { return context().origin; }

}  // namespace detail

bool is_grad_enabled() { return detail::context().grad_enabled; }

GradModeGuard::GradModeGuard(bool enabled) : previous_(std::exchange(detail::context().grad_enabled, enabled)) {}

GradModeGuard::~GradModeGuard() { detail::context().grad_enabled = previous_; }

}  // namespace hagane
