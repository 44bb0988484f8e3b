#include "frontend/core/context.h"

#include <hagane/autograd.h>

#include <atomic>

#include "frontend/core/compile_site.h"
#include "frontend/core/flush.h"
#include "frontend/dispatch.h"
#include "ir/forks.h"

namespace hagane {
namespace detail {
namespace {

struct RecorderLock : ir::ForkSafeMutex<ir::Section::Long> {};

RecorderLock& recorder_lock() { return ir::process_wide<RecorderLock>(); }

/// Whether it is a file from which `compile` calls what it is given.
bool is_plumbing(std::string_view file) {
  return file.ends_with("hagane/compile.h") || file.ends_with("bits/invoke.h") ||
         file.ends_with("__type_traits/invoke.h");
}

}  // namespace

OpScope::OpScope(std::string_view name, Location where) : outer_site_(context().site) {
  Context& current = context();
  if (current.in_kernel) ir::fail({name}, "the kernel of an opaque op cannot call ops");
  current.site.is_own = false;
  if (current.scope_depth++ > 0) return;
  recorder_lock().lock();
  if (compile_site != nullptr && is_plumbing(where.file_name())) where = *compile_site;
  current.origin = {.op = name,
                    .file = where.file_name(),
                    .line = static_cast<int>(where.line()),
                    .backward = current.in_backward,
                    .scope = current.scope_name};
  current.op = unique_number();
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

uint64_t unique_number() {
  static std::atomic<uint64_t> count = 0;
  return count.fetch_add(1, std::memory_order_relaxed) + 1;
}

UserScope::UserScope()
    : depth_(std::exchange(context().scope_depth, 0)),
      origin_(std::exchange(context().origin, {})),
      op_(context().op),
      site_(std::exchange(context().site, {})) {
  if (depth_ > 0) recorder_lock().unlock();
}

UserScope::~UserScope() {
  if (depth_ > 0) recorder_lock().lock();
  Context& current = context();
  current.scope_depth = depth_;
  current.origin = origin_;
  current.op = op_;
  current.site = site_;
}

const ir::Origin& current_origin() { return context().origin; }

}  // namespace detail

bool is_grad_enabled() { return detail::context().grad_enabled; }

GradModeGuard::GradModeGuard(bool enabled) : previous_(std::exchange(detail::context().grad_enabled, enabled)) {}

GradModeGuard::~GradModeGuard() { detail::context().grad_enabled = previous_; }

}  // namespace hagane
