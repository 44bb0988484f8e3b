#include "runtime/cuda/sized_steps.h"

#include <algorithm>
#include <utility>

#include "runtime/cuda/failure.h"
#include "runtime/cuda/invocation.h"

namespace hagane::runtime::cuda {
namespace {

constexpr ir::Origin kOrigin = {.op = "cuda"};
constexpr size_t kMaxParameterBytes = 32764;
constexpr int64_t kDefaultSharedBytes = 48 << 10;

/// In words of 8 bytes.
size_t parameter_size(const Step& step, const Launch& launch) {
  const size_t arguments = launch.buffers.size() + launch.symbols.size();
  return (step.members.empty() ? arguments : step.members.size() * (1 + arguments)) + (launch.takes_round ? 1 : 0) +
         (launch.takes_status ? 2 : 0);
}

}  // namespace

LoadedStep::LoadedStep(const Device& device, const Step& source) : step(source) {
  const Launch* const launch = std::get_if<Launch>(&step.work);
  if (launch == nullptr) return;
  if (const size_t bytes = parameter_size(step, *launch) * sizeof(int64_t); bytes > kMaxParameterBytes)
    ir::fail(kOrigin, "kernel {} has {} bytes of parameters, and the limit is {}", step.kernel, bytes,
             kMaxParameterBytes);

  module = launch->module->load(device);
  function = module->function(launch->name);
  // Other programs share the function, so it is allowed all there is. A launch takes only what it asks for.
  if (launch->shared_bytes.range().high > kDefaultSharedBytes)
    driver().function_set(function, kFunctionMaxDynamicSharedBytes, static_cast<int>(device.max_shared_bytes));
  if (!launch->takes_status) return;
  status = status_address(device);
  site = register_checks(step.checks);
}

SizedSteps::SizedSteps(const Device& device, std::span<const LoadedStep> steps, std::span<const ir::Expr> arena_offsets,
                       std::span<const int64_t> symbols)
    : device_(device), symbols_(symbols.begin(), symbols.end()), starts_early_(device.starts_kernels_early) {
  arena_offsets_.reserve(arena_offsets.size());
  for (const ir::Expr& offset : arena_offsets) arena_offsets_.push_back(evaluate(offset, symbols));

  steps_.reserve(steps.size());
  for (const LoadedStep& loaded : steps) {
    if (const Launch* const launch = std::get_if<Launch>(&loaded.step.work)) {
      add(loaded, *launch);
    } else if (const auto* const invocation = std::get_if<std::shared_ptr<const Invocation>>(&loaded.step.work)) {
      steps_.push_back({.loaded = &loaded, .invocation = invocation->get()});
      needs_host_ = true;
    } else if (const Matmul& matmul = std::get<Matmul>(loaded.step.work); !MatmulCall::is_empty(matmul, symbols)) {
      steps_.push_back({.loaded = &loaded, .matmul = MatmulCall(device, matmul, symbols)});
      ++launches_;
    }
  }
}

void SizedSteps::add(const LoadedStep& loaded, const Launch& launch) {
  int64_t blocks = loaded.step.members.empty() ? evaluate(launch.blocks, symbols_) : 0;
  std::vector<int64_t> first_blocks;
  for (const std::vector<int64_t>& symbols : loaded.step.members)
    first_blocks.push_back(std::exchange(blocks, blocks + evaluate(launch.blocks, symbols)));
  const int64_t rounds = blocks > 0 ? evaluate(launch.rounds, symbols_) : 0;
  if (rounds <= 0) return;
  const int64_t shared_bytes = evaluate(launch.shared_bytes, symbols_);
  if (blocks > device_.max_blocks) {
    ir::fail(kOrigin, "kernel {} needs {} blocks, and cuda:{} allows {}", loaded.step.kernel, blocks, device_.index,
             device_.max_blocks);
  }
  if (shared_bytes > device_.max_shared_bytes) {
    ir::fail(kOrigin, "kernel {} needs {} bytes of shared memory, and cuda:{} allows {}", loaded.step.kernel,
             shared_bytes, device_.index, device_.max_shared_bytes);
  }
  steps_.push_back(
      {&loaded, static_cast<unsigned>(blocks), static_cast<unsigned>(shared_bytes), rounds, std::move(first_blocks)});
  max_parameters_ = std::max(max_parameters_, parameter_size(loaded.step, launch));
  launches_ += rounds;
}

void SizedSteps::enqueue(const Addresses& addresses, StreamHandle stream,
                         const std::function<void(const Step&)>& after) const {
  CallMemory memory(static_cast<int64_t>(2 * max_parameters_ * sizeof(int64_t)));
  const std::span values(reinterpret_cast<int64_t*>(memory.data()), max_parameters_);
  void** const parameters = reinterpret_cast<void**>(memory.data() + values.size_bytes());

  for (const Sized& sized : steps_) {
    if (sized.matmul) {
      multiply(sized, addresses, stream);
    } else if (sized.invocation != nullptr) {
      std::vector<void*> buffers(sized.loaded->step.buffers.size());
      for (int i = 0; i < std::ssize(buffers); ++i) buffers[i] = address(addresses, sized.loaded->step, i);
      sized.invocation->run(buffers, symbols_, {device_, stream});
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
  const auto add_arguments = [&](size_t first_buffer, std::span<const int64_t> symbols) {
    for (const int buffer : launch.buffers)
      *next++ = reinterpret_cast<int64_t>(address(addresses, loaded.step, static_cast<int>(first_buffer) + buffer));
    for (const int symbol : launch.symbols) *next++ = symbols[symbol];
  };
  const std::span members = loaded.step.members;
  if (members.empty()) add_arguments(0, symbols_);
  for (size_t member = 0; member < members.size(); ++member) {
    *next++ = sized.first_blocks[member];
    add_arguments(member * loaded.step.buffers.size() / members.size(), members[member]);
  }
  const auto table_end = members.empty() ? values.begin() + 1 : next;
  const auto round_parameter = launch.takes_round ? next++ : next;
  if (launch.takes_status) {
    *next++ = reinterpret_cast<int64_t>(loaded.status);
    *next++ = loaded.site;
  }
  parameters[0] = values.data();
  for (auto value = table_end; value < next; ++value) parameters[1 + (value - table_end)] = &*value;

  LaunchAttribute early = {.id = kLaunchMayStartEarly, .value = {1}};
  const LaunchConfiguration configuration = {.blocks = {sized.blocks, 1, 1},
                                             .threads = {static_cast<unsigned>(launch.threads), 1, 1},
                                             .shared_bytes = sized.shared_bytes,
                                             .stream = stream,
                                             .attributes = &early,
                                             .attribute_count = starts_early_ ? 1U : 0U};
  for (int64_t round = 0; round < sized.rounds; ++round) {
    if (launch.takes_round) *round_parameter = round;
    driver().launch(&configuration, loaded.function, parameters, nullptr);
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
