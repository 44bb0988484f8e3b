#pragma once

#include <hagane/device.h>

#include <cstdint>

#include "ir/diagnostics.h"

namespace hagane::detail {

class SymbolTable;
class Trace;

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

  int scope_depth = 0;
  ir::Origin origin;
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

}  // namespace hagane::detail
