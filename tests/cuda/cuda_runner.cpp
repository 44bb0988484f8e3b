#include "tests/cuda/cuda_runner.h"

#include <algorithm>
#include <deque>

#include "codegen/cuda/link.h"
#include "codegen/driver.h"
#include "passes/optimize.h"
#include "runtime/cuda/copy.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/dice.h"

namespace hagane::testing {
namespace {

namespace cuda = runtime::cuda;
using codegen::Choices;
using codegen::Decision;

constexpr unsigned char kPoison = 0xff;

size_t canary_bytes() { return on_real_gpu() ? 1024 : 0; }

std::vector<Decision> decisions_of(const ir::Kernel& kernel, const codegen::cuda::Workload& workload,
                                   const Choices& choices) {
  codegen::Decider decider(choices);
  codegen::gpu::lower(kernel, workload.target, workload.hints, decider);
  return decider.decisions();
}

/// One at a time, since each decides what the next can be.
Choices with_random_choices(Choices choices, const ir::Kernel& kernel, const codegen::cuda::Workload& workload,
                            Dice& dice) {
  for (bool changed = true; std::exchange(changed, false);) {
    for (const auto& [name, value, others] : decisions_of(kernel, workload, choices)) {
      if (choices.contains(name)) continue;
      changed = !dice.one_in(3);
      choices[name] = changed ? dice.among(others) : value;
      if (changed) break;
    }
  }
  return choices;
}

std::shared_ptr<const codegen::cuda::KernelCode> tampered(codegen::cuda::KernelCode code,
                                                          const std::function<std::string(std::string)>& tamper) {
  for (cuda::Step::Work& step : code.steps) {
    if (auto* const launch = std::get_if<cuda::Launch>(&step))
      launch->module = std::make_shared<const cuda::Module>(tamper(launch->module->image()));
  }
  return std::make_shared<const codegen::cuda::KernelCode>(std::move(code));
}

}  // namespace

CudaCompiled compile_for(const ir::Graph& graph, const codegen::gpu::Target& target, const Scheduling& scheduling,
                         const passes::PassLog& log) {
  const ir::Graph optimized = passes::optimize(graph, log, passes::Processor::Gpu);
  const passes::Plan plan = passes::plan(optimized, passes::Processor::Gpu);
  if (log.enabled()) log.record("kernels", "txt", to_string(plan));
  const codegen::cuda::Workload workload{plan, target, plan.hints};
  std::vector<codegen::DistinctKernel> kernels = codegen::cuda::group_launches(workload);

  CudaCompiled compiled;
  Dice dice(scheduling.seed.value_or(0));
  Choices ignored = scheduling.choices;
  for (codegen::DistinctKernel& distinct : kernels) {
    distinct.choices = scheduling.choices;
    if (scheduling.seed) distinct.choices = with_random_choices(distinct.choices, *distinct.kernel, workload, dice);
    if (distinct.choices.empty()) continue;
    compiled.choices += heading(distinct) + ":";
    for (const auto& [name, value, others] : decisions_of(*distinct.kernel, workload, distinct.choices)) {
      compiled.choices += fmt::format(" {}={}", name, value);
      if (ignored.contains(name) && ignored[name] == value) ignored.erase(name);
    }
    compiled.choices += "\n";
  }
  for (const auto& [name, value] : ignored) ir::fail({.op = "test"}, "no kernel has the choice {}={}", name, value);
  auto code = compile_kernels(workload, kernels, log).code;
  for (auto& kernel : code) kernel = scheduling.tamper ? tampered(*kernel, scheduling.tamper) : kernel;
  compiled.program = codegen::cuda::link(optimized, plan, code, 0);
  return compiled;
}

CudaCompiled compile_for_cuda(const ir::Graph& graph, const Scheduling& scheduling) {
  codegen::gpu::Target target = codegen::cuda_target(0);
  target.multiprocessors = scheduling.multiprocessors.value_or(target.multiprocessors);
  target.has_blas = target.has_blas && scheduling.has_blas;
  target.tf32 = scheduling.tf32;
  return compile_for(graph, target, scheduling, codegen::open_dump("", "test"));
}

DeviceBuffer::DeviceBuffer(size_t bytes, size_t misalignment)
    : before_(canary_bytes() + misalignment), total_(std::max<size_t>(before_ + bytes + canary_bytes(), 1)) {
  const cuda::DeviceScope scope(default_stream().device);
  cuda::driver().memory_allocate(reinterpret_cast<void**>(&start_), total_);
  cuda::driver().fill(start_, kPoison, total_, nullptr);
}

DeviceBuffer::DeviceBuffer(const ir::Array& content, size_t misalignment)
    : DeviceBuffer(content.bytes().size(), misalignment) {
  cuda::copy_to_device(data(), content.bytes().data(), std::ssize(content.bytes()), default_stream());
}

DeviceBuffer::~DeviceBuffer() {
  cuda::release_on(default_stream().device, [&] { cuda::driver().memory_free(start_); });
}

void DeviceBuffer::read(ir::Array& into) const {
  std::vector<std::byte> all(total_);
  cuda::copy_to_host(all.data(), start_, std::ssize(all), default_stream());
  const std::span content = std::span(all).subspan(before_, into.bytes().size());
  std::ranges::copy(content, into.bytes().begin());
  const auto is_alive = [](std::byte canary) { return canary == std::byte{kPoison}; };
  ir::ensure(std::all_of(all.data(), content.data(), is_alive) &&
                 std::all_of(content.data() + content.size(), all.data() + all.size(), is_alive),
             "a kernel wrote outside its buffer");
}

Runner cuda_runner(const ir::Graph& graph, std::shared_ptr<const cuda::Program> program) {
  std::vector<ir::TensorType> output_types;
  for (const ir::Port& output : graph.outputs) output_types.push_back(graph.type(output.value));

  return [program = std::move(program), output_types](const std::vector<ir::Array>& inputs, const ir::Sizes& symbols) {
    std::vector<ir::Array> results;
    std::deque<DeviceBuffer> buffers;
    for (const ir::TensorType& type : output_types)
      buffers.emplace_back(results.emplace_back(type, symbols).bytes().size());
    for (const ir::Array& input : inputs) buffers.emplace_back(results.emplace_back(input));
    std::vector<void*> pointers;
    for (const DeviceBuffer& buffer : buffers) pointers.push_back(buffer.data());

    const runtime::Arguments arguments = {std::span(pointers).last(inputs.size()),
                                          std::span(pointers).first(output_types.size()), symbols};
    const DeviceBuffer arena(program->arena_bytes(arguments));
    program->run(arguments, arena.data(), nullptr);
    default_stream().synchronize();
    for (size_t i = 0; i < results.size(); ++i) buffers[i].read(results[i]);
    return results;
  };
}

Runner cuda_runner(const ir::Graph& graph, const Scheduling& scheduling) {
  return cuda_runner(graph, compile_for_cuda(graph, scheduling).program);
}

bool context_is_usable() {
  const cuda::DeviceScope scope(default_stream().device);
  return cuda::driver().context_synchronize.unchecked() == cuda::kSuccess;
}

}  // namespace hagane::testing
