#include "ir/external.h"

#include <map>
#include <mutex>

#include "ir/forks.h"

namespace hagane::ir {
namespace {

struct Bindings {
  ForkSafeMutex<> mutex;
  std::map<std::pair<std::string, ExternalMemory>, std::shared_ptr<const ExternalFunction>> functions;
};

Bindings& bindings() { return process_wide<Bindings>(); }

std::shared_ptr<const ExternalFunction> find(const std::string& name, ExternalMemory memory) {
  const std::scoped_lock lock(bindings().mutex);
  const auto found = bindings().functions.find({name, memory});
  return found != bindings().functions.end() ? found->second : nullptr;
}

}  // namespace

void bind_external(const std::string& name, ExternalMemory memory, ExternalFunction function) {
  const std::scoped_lock lock(bindings().mutex);
  bindings().functions.erase({name, memory});
  if (function) bindings().functions[{name, memory}] = std::make_shared<const ExternalFunction>(std::move(function));
}

ExternalCall prepare_external(const Callee& callee, std::span<void* const> buffers, std::span<const int64_t> symbols,
                              const Origin& origin) {
  const Graph& signature = callee.regions.front();
  auto next = buffers.begin();
  const auto describe = [&](std::span<const Port> ports) {
    std::vector<ExternalBuffer> described;
    for (const Port& port : ports) {
      const TensorType& type = signature.type(port.value);
      described.push_back({*next++, type.dtype, evaluate(type.shape, symbols)});
    }
    return described;
  };
  return {describe(signature.inputs()), describe(signature.outputs), callee.numbers, nullptr, origin};
}

void call_external(const std::string& name, ExternalMemory memory, const ExternalCall& call) {
  const std::shared_ptr<const ExternalFunction> function = find(name, memory);
  if (!function)
    fail(call.origin, "no {} kernel is registered for {}", memory == ExternalMemory::Gpu ? "CUDA" : "CPU", name);
  (*function)(call);
}

}  // namespace hagane::ir
