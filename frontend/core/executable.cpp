#include "frontend/core/executable.h"

#include <hagane/compile.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "runtime/cuda/failure.h"

namespace hagane {
namespace detail {
namespace {

constexpr int64_t kMaxPackedBytes = 4096;

std::atomic<int64_t> programs_compiled = 0;
/// For each GPU, whether a program that can fail may be under way.
std::array<std::atomic<bool>, runtime::cuda::Device::kMaxCount> may_have_failed;

}  // namespace

/// Small inputs from the host share one copy.
bool Executable::Guest::is_packed() const {
  return is_input && home.is_cpu() && bytes.is_constant() && bytes.constant() <= kMaxPackedBytes;
}

Executable::Executable(ir::Graph graph, const Site& site, const passes::PassLog& log, const codegen::Tuning& tuning)
    : device_(site.device), replays_(site.replays) {
  ++programs_compiled;
  if (device_.is_cpu()) {
    compiled_ = codegen::compile(std::move(graph), log, tuning);
    return;
  }

  ir::ensure(site.inputs.size() == graph.inputs().size() && site.outputs.size() == graph.outputs.size(),
             "a port has no device");
  for (int i = 0; i < std::ssize(site.inputs); ++i) {
    if (site.inputs[i] == device_) continue;
    const bool is_updated = std::ranges::count(graph.updates, i, &ir::Update::input) > 0;
    guests_.push_back({true, i, site.inputs[i], byte_count(graph.type(graph.inputs()[i].value)), is_updated});
  }
  for (int i = 0; i < std::ssize(site.outputs); ++i) {
    if (site.outputs[i] != device_)
      guests_.push_back({false, i, site.outputs[i], byte_count(graph.type(graph.outputs[i].value)), true});
  }
  std::ranges::partition(guests_, &Guest::is_packed);

  codegen::gpu::Target target = codegen::cuda_target(device_.index);
  target.tf32 = site.tf32;
  compiled_ = codegen::compile(std::move(graph), target, device_.index, log, tuning);
  compiled_.cuda_program->load();
  can_fail_ =
      std::ranges::any_of(compiled_.cuda_program->steps(), [](const auto& step) { return !step.checks.empty(); });
}

int64_t Executable::arena_bytes(std::span<const int64_t> symbols) const {
  return device_.is_cpu() ? compiled_.program->arena_bytes(symbols) : compiled_.cuda_program->arena_bytes(symbols);
}

void Executable::run_on_gpu(std::span<void*> inputs, std::span<void*> outputs, std::span<const int64_t> symbols) const {
  const auto address_of = [&](const Guest& guest) -> void*& {
    return (guest.is_input ? inputs : outputs)[guest.index];
  };
  const auto room_for = [&](const Guest& guest) { return runtime::align_up(evaluate(guest.bytes, symbols)); };
  int64_t all_bytes = 0;
  int64_t packed_bytes = 0;
  for (const Guest& guest : guests_) {
    all_bytes += room_for(guest);
    if (guest.is_packed()) packed_bytes = all_bytes;
  }

  std::optional<Memory> lodging;
  std::vector<void*, Recycling<void*>> homes;
  if (!guests_.empty()) {
    std::byte* const start = lodging.emplace(device_, all_bytes).data();
    runtime::CallMemory packed(packed_bytes);
    std::memset(packed.data(), 0, packed_bytes);
    int64_t offset = 0;
    for (const Guest& guest : guests_) {
      void* const home = homes.emplace_back(std::exchange(address_of(guest), start + offset));
      if (guest.is_packed()) {
        copy_bytes({}, packed.data() + offset, {}, home, guest.bytes.constant());
      } else if (guest.is_input) {
        copy_bytes(device_, start + offset, guest.home, home, evaluate(guest.bytes, symbols));
      }
      offset += room_for(guest);
    }
    copy_bytes(device_, start, {}, packed.data(), packed_bytes);
  }

  const runtime::cuda::Program& program = *compiled_.cuda_program;
  const runtime::Arguments arguments = {inputs, outputs, symbols};
  const runtime::cuda::Stream stream = stream_of(device_);
  const runtime::cuda::Allocation arena(stream, program.arena_bytes(arguments), {.op = "cuda"});
  runtime::cuda::depend_on_status(stream.device);
  if (replays_) {
    program.replay(arguments, arena.data(), stream.handle);
  } else {
    program.run(arguments, arena.data(), stream.handle);
  }
  if (can_fail_) may_have_failed[device_.index] = true;

  for (size_t i = 0; i < guests_.size(); ++i) {
    const Guest& guest = guests_[i];
    if (guest.is_written) copy_bytes(guest.home, homes[i], device_, address_of(guest), evaluate(guest.bytes, symbols));
  }
}

void Executable::run_checked(std::span<void*> inputs, std::span<void*> outputs,
                             std::span<const int64_t> symbols) const {
  const auto wait_for_checks = [&] {
    if (device_.is_cuda() && may_have_failed[device_.index].exchange(false)) stream_of(device_).synchronize();
  };
  try {
    wait_for_checks();
  } catch (const Error& error) {
    throw EarlierFailure(error.what());
  }
  run(inputs, outputs, symbols);
  wait_for_checks();
}

}  // namespace detail

int64_t compile_count() { return detail::programs_compiled; }

}  // namespace hagane
