#include "runtime/cuda/sized_steps.h"

#include <algorithm>

#include "runtime/cuda/failure.h"

namespace hagane::runtime::cuda {
namespace {

constexpr ir::Origin kOrigin = {.op = "cuda"};
constexpr size_t kMaxParameterBytes = 32764;
constexpr int64_t kDefaultSharedBytes = 48 << 10;

size_t parameter_count(const Launch& launch) {
  return launch.buffers.size() + launch.symbols.size() + (launch.takes_round ? 1 : 0) + (launch.takes_status ? 2 : 0);
}

}  // namespace

LoadedStep::LoadedStep(const Device& device, const Step& source) : step(source) {
  const Launch* const launch = std::get_if<Launch>(&step.work);
  if (launch == nullptr) return;
  if (const size_t bytes = parameter_count(*launch) * sizeof(int64_t); bytes > kMaxParameterBytes)
    ir::fail(kOrigin, "kernel {} has {} bytes of parameters, and the limit is {}", step.kernel, bytes,
             kMaxParameterBytes);

  function = launch->module->function(device, launch->name);
  // Other programs share the function, so it is allowed all there is. A launch takes only what it asks for.
  if (launch->shared_bytes.range().high > kDefaultSharedBytes)
    driver().function_set(function, kFunctionMaxDynamicSharedBytes, static_cast<int>(device.max_shared_bytes));
  if (!launch->takes_status) return;
  status = status_address(device);
  site = register_checks(step.checks);
}

SizedSteps::SizedSteps(const Device& device, std::span<const LoadedStep> steps, std::span<const ir::Expr> arena_offsets,
                       std::span<const int64_t> symbols)
    : symbols_(symbols.begin(), symbols.end()) {
  arena_offsets_.reserve(arena_offsets.size());
  for (const ir::Expr& offset : arena_offsets) arena_offsets_.push_back(evaluate(offset, symbols));

  steps_.reserve(steps.size());
  for (const LoadedStep& loaded : steps) {
    if (const Launch* const launch = std::get_if<Launch>(&loaded.step.work)) {
      add(device, loaded, *launch);
    } else if (const Matmul& matmul = std::get<Matmul>(loaded.step.work); !MatmulCall::is_empty(matmul, symbols)) {
      steps_.push_back({.loaded = &loaded, .matmul = MatmulCall(device, matmul, symbols)});
      ++launches_;
    }
  }
}

void SizedSteps::add(const Device& device, const LoadedStep& loaded, const Launch& launch) {
  const int64_t blocks = evaluate(launch.blocks, symbols_);
  const int64_t rounds = blocks > 0 ? evaluate(launch.rounds, symbols_) : 0;
  if (rounds <= 0) return;
  const int64_t shared_bytes = evaluate(launch.shared_bytes, symbols_);
  if (blocks > device.max_blocks) {
    ir::fail(kOrigin, "kernel {} needs {} blocks, and cuda:{} allows {}", loaded.step.kernel, blocks, device.index,
             device.max_blocks);
  }
  if (shared_bytes > device.max_shared_bytes) {
    ir::fail(kOrigin, "kernel {} needs {} bytes of shared memory, and cuda:{} allows {}", loaded.step.kernel,
             shared_bytes, device.index, device.max_shared_bytes);
  }
  steps_.push_back({&loaded, static_cast<unsigned>(blocks), static_cast<unsigned>(shared_bytes), rounds});
  max_parameters_ = std::max(max_parameters_, parameter_count(launch));
  launches_ += rounds;
}

void SizedSteps::enqueue(const Addresses& addresses, StreamHandle stream,
                         const std::function<void(const Step&)>& after) const {
  CallMemory memory(static_cast<int64_t>(2 * max_parameters_ * sizeof(int64_t)));
  const std::span values(reinterpret_cast<int64_t*>(memory.data()), max_parameters_);
  void** const parameters = reinterpret_cast<void**>(memory.data() + values.size_bytes());
  for (size_t i = 0; i < values.size(); ++i) parameters[i] = &values[i];

  for (const Sized& sized : steps_) {
    if (sized.matmul) {
      multiply(sized, addresses, stream);
    } else {
      launch(sized, addresses, values, parameters, stream);
    }
    if (after) after(sized.loaded->step);
  }
}

std::byte* SizedSteps::address(const Addresses& addresses, const Step& step, int buffer) const {
  const auto [space, index] = step.buffers[buffer];
  if (space == Buffer::Space::Arena) return addresses.arena + arena_offsets_[index];
  return static_cast<std::byte*>((space == Buffer::Space::Input ? addresses.inputs : addresses.outputs)[index]);
}

void SizedSteps::launch(const Sized& sized, const Addresses& addresses, std::span<int64_t> values, void** parameters,
                        StreamHandle stream) const {
  const LoadedStep& loaded = *sized.loaded;
  const Launch& launch = std::get<Launch>(loaded.step.work);
  auto next = values.begin();
  for (const int buffer : launch.buffers) *next++ = reinterpret_cast<int64_t>(address(addresses, loaded.step, buffer));
  for (const int symbol : launch.symbols) *next++ = symbols_[symbol];
  const auto round_parameter = launch.takes_round ? next++ : next;
  if (launch.takes_status) {
    *next++ = reinterpret_cast<int64_t>(loaded.status);
    *next++ = loaded.site;
  }
  for (int64_t round = 0; round < sized.rounds; ++round) {
    if (launch.takes_round) *round_parameter = round;
    driver().launch(loaded.function, sized.blocks, 1, 1, launch.threads, 1, 1, sized.shared_bytes, stream, parameters,
                    nullptr);
  }
}

void SizedSteps::multiply(const Sized& sized, const Addresses& addresses, StreamHandle stream) const {
  const Step& step = sized.loaded->step;
  const Matmul& matmul = std::get<Matmul>(step.work);
  const auto start = [&](const Matmul::Matrix& matrix) { return address(addresses, step, matrix.buffer); };
  sized.matmul->run(
      {start(matmul.a), start(matmul.b), start(matmul.result), matmul.bias ? start(*matmul.bias) : nullptr},
      addresses.workspace, stream);
}

}  // namespace hagane::runtime::cuda
