#include "runtime/cuda/invocation.h"

#include "ir/external.h"
#include "runtime/cuda/allocator.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/program.h"

namespace hagane::runtime::cuda {
namespace {

void call_on_host(const std::string& name, ir::ExternalCall call, const Stream& stream) {
  const std::vector<ir::ExternalBuffer> results = call.results;
  std::vector<ir::Array> copies;
  copies.reserve(call.operands.size() + results.size());
  for (ir::ExternalBuffer& operand : call.operands) {
    const std::span bytes = copies.emplace_back(operand.dtype, operand.sizes).bytes();
    copy_to_host(bytes.data(), std::exchange(operand.data, bytes.data()), std::ssize(bytes), stream);
  }
  for (ir::ExternalBuffer& result : call.results)
    result.data = copies.emplace_back(result.dtype, result.sizes).bytes().data();
  call_external(name, ir::ExternalMemory::Host, call);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::span bytes = copies[call.operands.size() + i].bytes();
    copy_to_device(results[i].data, bytes.data(), std::ssize(bytes), stream);
  }
}

}  // namespace

void Invocation::run(std::span<void* const> buffers, std::span<const int64_t> symbols, const Stream& stream) const {
  const ir::Sizes values = evaluate(sizes, symbols);
  if (callee->is_external()) {
    ir::ExternalCall call = prepare_external(*callee, buffers, values, origin);
    if (callee->kind == ir::Callee::Kind::External) return call_on_host(callee->name, std::move(call), stream);
    call.stream = stream.handle;
    return call_external(callee->name, ir::ExternalMemory::Gpu, call);
  }
  const Allocation flag(stream, 1, origin);
  const auto run_region = [&](const Program& region, std::span<void* const> inputs, std::span<void* const> outputs) {
    const Arguments arguments = {inputs, outputs, values};
    region.run(arguments, Allocation(stream, region.arena_bytes(arguments), origin).data(), stream.handle);
  };
  run_regions(buffers, flag.data(), run_region, [&](const void* byte) {
    uint8_t value = 0;
    copy_to_host(&value, byte, 1, stream);
    return value != 0;
  });
}

}  // namespace hagane::runtime::cuda
