#include "codegen/tune/gpu_backend.h"

#include "codegen/link.h"
#include "runtime/cuda/allocator.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/program.h"

namespace hagane::codegen {
namespace {

using runtime::cuda::Allocation;
using runtime::cuda::Event;
using runtime::cuda::Program;
using runtime::cuda::Stream;

class GpuTrial final : public Trial {
 public:
  GpuTrial(const passes::Launch& launch, const cuda::Workload& workload, const Stream& stream, Decider& decider)
      : workload_(workload),
        stream_(stream),
        checks_(checks_of(launch.kernel)),
        draft_(cuda::draft_at_hints(workload, launch, decider)) {}

  std::vector<Digest> keys() const override {
    std::string text = draft_.source.text;
    for (const gpu::Lowered::Step& step : draft_.lowered.steps) {
      const auto* const function = std::get_if<ir::loop::Function>(&step);
      text += function != nullptr ? fmt::format(" {}", evaluate(function->tasks, workload_.hints)) : " library";
    }
    return {digest(text)};
  }

  void compile() override { code_ = cuda::compile_draft(draft_, workload_.target.architecture); }

  void run(const Addresses& buffers) const override {
    const Batch batch(*this, {&buffers, 1});
    batch.queue();
    stream_.synchronize();
  }

  /// Short kernels run as a CUDA graph, as the host could not keep up with them. What runs before the first event
  /// makes that graph, and keeps the GPU busy until the rest is queued.
  double time(std::span<const Addresses> launches) const override {
    const Batch batch(*this, launches);
    Event start(stream_.device, Event::Timing::On);
    Event end(stream_.device, Event::Timing::On);
    batch.queue();
    if (launches.size() * code_.steps.size() > 1) batch.queue();
    start.record(stream_);
    batch.queue();
    end.record(stream_);
    stream_.synchronize();
    return end.seconds_since(start);
  }

 private:
  /// Launches as one program.
  class Batch {
   public:
    Batch(const GpuTrial& trial, std::span<const Addresses> launches) : trial_(trial) {
      runtime::cuda::MemoryPlan memory;
      std::vector<runtime::Buffer> temporaries;
      for (const auto& [dtype, elements] : trial.code_.temporaries) {
        temporaries.push_back({runtime::Buffer::Space::Arena, static_cast<int>(temporaries.size())});
        memory.arena_offsets.push_back(memory.arena_bytes);
        memory.arena_bytes += align_sample(evaluate(elements, trial.workload_.hints) * element_size(dtype));
      }
      std::vector<runtime::cuda::Step> steps;
      for (const Addresses& launch : launches) {
        std::vector<runtime::Buffer> buffers;
        for (void* const address : launch) {
          buffers.push_back({runtime::Buffer::Space::Input, static_cast<int>(inputs_.size())});
          inputs_.push_back(address);
        }
        buffers.insert(buffers.end(), temporaries.begin(), temporaries.end());
        for (const auto& work : trial.code_.steps) steps.push_back({work, buffers, trial.checks_});
      }
      memory.inputs.resize(inputs_.size());
      program_.emplace(trial.stream_.device.index, std::move(steps), std::move(memory));
      arena_ = Allocation(trial.stream_, program_->arena_bytes(trial.workload_.hints));
    }

    void queue() const {
      program_->replay({inputs_, {}, trial_.workload_.hints}, arena_.data(), trial_.stream_.handle);
    }

   private:
    const GpuTrial& trial_;
    Addresses inputs_;
    std::optional<Program> program_;
    Allocation arena_;
  };

  const cuda::Workload& workload_;
  const Stream& stream_;
  std::vector<runtime::Check> checks_;
  cuda::Draft draft_;
  cuda::KernelCode code_;
};

class GpuBackend final : public Backend {
 public:
  GpuBackend(const cuda::Workload& workload, const runtime::cuda::Device& device)
      : Backend(workload.plan, workload.hints), workload_(workload), stream_(device) {
    // The user's work would disturb the times, and a check that it has failed must not pass for one of ours.
    synchronize(device);
    const runtime::cuda::DeviceScope scope(device);
    size_t total = 0;
    runtime::cuda::driver().memory_info(&free_bytes_, &total);
    free_bytes_ += cached_bytes(device);
  }

  ~GpuBackend() override {
    release_on(stream().device, [&] { empty_cache(stream().device); });
  }

  /// NVRTC takes most of it.
  Seconds default_budget() const override { return {30, 60}; }

  std::unique_ptr<Trial> lower(const passes::Launch& launch, Decider& decider) const override {
    return std::make_unique<GpuTrial>(launch, workload_, stream(), decider);
  }

  int64_t most_bytes() const override { return static_cast<int64_t>(free_bytes_ / 2); }

  std::shared_ptr<std::byte> allocate(int64_t bytes) const override {
    const auto owner = std::make_shared<Allocation>(stream(), bytes);
    return {owner, owner->data()};
  }

  void fill(std::span<std::byte> memory, DType dtype, IntegerRange integers, uint64_t seed) const override {
    std::vector<std::byte> period(std::min(memory.size(), kSamplePeriod * element_size(dtype)));
    fill_with_samples(period, dtype, integers, seed);
    copy_to_device(memory.data(), period.data(), std::ssize(period), stream());
    for (int64_t done = std::ssize(period); done < std::ssize(memory); done *= 2)
      copy_on_device(memory.data() + done, memory.data(), std::min(done, std::ssize(memory) - done), stream());
  }

  std::vector<std::byte> read(std::span<const std::byte> memory) const override {
    std::vector<std::byte> copy(memory.size());
    copy_to_host(copy.data(), memory.data(), std::ssize(memory), stream());
    return copy;
  }

 private:
  const Stream& stream() const { return stream_.get(); }

  cuda::Workload workload_;
  runtime::cuda::OwnedStream stream_;
  size_t free_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> gpu_backend(const cuda::Workload& workload, int device) {
  return std::make_unique<GpuBackend>(workload, runtime::cuda::Device::at(device));
}

}  // namespace hagane::codegen
