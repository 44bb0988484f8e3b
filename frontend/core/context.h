#pragma once

#include <hagane/device.h>

#include <array>
#include <cstdint>

#include "ir/diagnostics.h"

namespace hagane {
class DispatchModeGuard;
}

namespace hagane::detail {

class Enclosure;
class Keeper;
class SymbolTable;
class Trace;

/// For each type of device, what autocast converts matmuls to, if it is on.
using AutocastState = std::array<std::optional<DType>, 2>;

/// The device of the op that is being recorded.
struct OpSite {
  Device device;
  bool is_own = false;  // or else it is that of the op around it
};

/// What one thread is doing. Everything that threads share (storages, pending nodes, the tape) is touched only under
/// an OpScope, which holds the recorder's lock; a compiled call on settled tensors needs none.
struct Context {
  Trace* trace = nullptr;
  SymbolTable* symbols = nullptr;  // outlasts `trace` after a graph break, for the sizes still in use
  bool grad_enabled = true;
  bool detects_anomalies = false;
  const DispatchModeGuard* modes = nullptr;  // the innermost

  Enclosure* enclosure = nullptr;
  uint64_t region = 0;  // that new nodes belong to
  bool in_backward = false;
  bool in_kernel = false;       // of an opaque op
  std::string_view scope_name;  // of the `record_function` scopes, interned
  AutocastState autocast = {};
  int layer_scopes = 0;      // how many of the open OpScopes are those of layers, whose ops autocast sees
  Keeper* keeper = nullptr;  // of the innermost `checkpoint` or `offload`

  int scope_depth = 0;
  ir::Origin origin;
  uint64_t op = 0;  // tells the user's ops apart
  OpSite site;

  int64_t pending_work = 0;  // nodes and writes since the last flush
  bool must_flush = false;   // a pending value reads memory that the user can reach
};

/// Lazy recording flushes once this much is pending, so that memory and compile time stay bounded.
inline constexpr int64_t kMaxPendingWork = 4096;

inline Context& context() {
  static constinit thread_local Context current;
  return current;
}

/// Gives a variable another value for as long as it lives.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), previous_(variable) { variable = value; }
  ~ScopedValue() { variable_ = previous_; }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T previous_;
};

/// A number that it has not given before, and never 0.
uint64_t unique_number();

/// Steps out of all OpScopes while it lives, so that the user's own code can be called.
class UserScope {
 public:
  UserScope();
  ~UserScope();
  UserScope(const UserScope&) = delete;
  UserScope& operator=(const UserScope&) = delete;

 private:
  int depth_;
  ir::Origin origin_;
  uint64_t op_;
  OpSite site_;
};

}  // namespace hagane::detail
