// The C++ functions behind external callees. A graph holds only a name, which is looked up at each call.
#pragma once

#include <functional>

#include "ir/array.h"
#include "ir/callee.h"

namespace hagane::ir {

/// Dense and row-major.
struct ExternalBuffer {
  void* data;
  DType dtype;
  Sizes sizes;
};

struct ExternalCall {
  std::vector<ExternalBuffer> operands;
  std::vector<ExternalBuffer> results;
  std::span<const Literal> numbers;
  void* stream = nullptr;  // on a GPU, where the work has to be queued
  Origin origin;
};

using ExternalFunction = std::function<void(const ExternalCall&)>;

enum class ExternalMemory : bool { Host, Gpu };

/// Replaces what the name was bound to. An empty function unbinds it.
void bind_external(const std::string& name, ExternalMemory memory, ExternalFunction function);

/// The call with these buffers, the operands and then the results, at these values of the callee's symbols.
ExternalCall prepare_external(const Callee& callee, std::span<void* const> buffers, std::span<const int64_t> symbols,
                              const Origin& origin);

/// Throws an Error if nothing is bound to the name.
void call_external(const std::string& name, ExternalMemory memory, const ExternalCall& call);

}  // namespace hagane::ir
