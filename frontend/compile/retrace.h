#pragma once

#include "frontend/compile/entry.h"

namespace hagane::detail {

/// Whether this thread is tracing a function that has the option `verify`.
inline constinit thread_local bool is_tracing_to_verify = false;

/// Whether inputs that the entry keeps apart share memory in this call. A new trace would join them, and so differ.
bool has_new_aliases(const Entry& entry, const Binding& binding);

/// Throws unless a new trace, of a call that passes the guards of `old`, has recorded what `old` did. Both have their
/// captured graphs. An Error that has no better place names `origin`.
void require_same_trace(const Entry& old, const Entry& fresh, const ir::Origin& origin);

[[noreturn]] void report_change(ir::Origin origin, std::string_view change);

}  // namespace hagane::detail
