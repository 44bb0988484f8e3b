// distributed_job WHAT: jobs that are judged from outside.
//   late, linger   the last rank hangs before it has joined, or after its last collective
//   single         the program starts MPI without support for threads
//   stuck          the GPU never finishes a collective
//   unused         the ranks use different parameters
//   ddp, stage3    rank 0 prints the most that a rank's resident set grows, while 24 equal blocks train
#include <dlfcn.h>
#include <fmt/format.h>
#include <hagane/hagane.h>
#include <unistd.h>

#include <filesystem>

#include "tools/bench/process_status.h"

namespace {

namespace hg = hagane;
namespace dist = hagane::distributed;
namespace nn = hagane::nn;
using hg::Tensor;

void start_mpi_without_threads() {
  const std::filesystem::path bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  void* const library = dlopen((bin / "../lib/libhagane_mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  reinterpret_cast<int (*)(int*, char***)>(dlsym(library, "MPI_Init"))(nullptr, nullptr);
}

void use_different_parameters() {
  nn::Linear layer(1, 1);
  const dist::DistributedDataParallel wrapper(layer);
  wrapper.call([](nn::Linear& it) { return (dist::rank() == 0 ? it.weight : it.bias).sum(); }).backward();
}

void print_peak(bool shards) {
  constexpr int64_t kWidth = 768;
  // What MPI and the compiler take when they start is no part of a model.
  dist::all_reduce(hg::tanh(hg::matmul(hg::randn({256, 256}), hg::randn({256, 256}))).sum()).item<float>();
  const int64_t resident = status_bytes("VmRSS");
  nn::Sequential model;
  for (int i = 0; i < 24; ++i) model.append(nn::Linear(kWidth, kWidth));
  const auto wrap = [&]() -> dist::Wrapper<nn::Sequential> {
    if (shards) return dist::FullyShardedDataParallel(model, {.wrap = dist::is_a<nn::Linear>});
    return dist::DistributedDataParallel(model);
  };
  const dist::Wrapper<nn::Sequential> wrapper = wrap();
  hg::optim::AdamW optimizer(model.parameters());
  const auto step = hg::compile([&](const Tensor& x) {
    wrapper(x).square().mean().backward();
    hg::optim::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    optimizer.zero_grad();
  });
  for (int i = 0; i < 2; ++i) step(hg::randn({2, kWidth}));
  const Tensor growth = hg::tensor(std::vector{status_bytes("VmHWM") - resident});
  const auto most = dist::all_reduce(growth, dist::ReduceOp::Max).item<int64_t>();
  if (dist::rank() == 0) fmt::print("{}\n", most);
}

}  // namespace

int main(int count, char** words) try {
  const std::string what = count > 1 ? words[1] : "";
  if (what == "single") start_mpi_without_threads();
  if (what == "late") {
    dist::set_timeout(0.5);
    const char* const rank = std::getenv("OMPI_COMM_WORLD_RANK");
    if (rank != nullptr && std::string_view(rank) != "0") pause();
  }
  dist::barrier();
  if (what == "linger") {
    dist::set_timeout(0.5);
    if (dist::rank() > 0) pause();
  }
  if (what == "stuck") {
    // The stand-in for a GPU works only while it is waited for.
    const hg::Device gpu(hg::Device::Type::CUDA, dist::local_rank());
    const Tensor sum = dist::all_reduce(hg::tensor(std::vector{1.0F}).to(gpu));
    dist::set_timeout(1);
    pause();
  }
  if (what == "unused") use_different_parameters();
  if (what == "ddp" || what == "stage3") print_peak(what == "stage3");
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
