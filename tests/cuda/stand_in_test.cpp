// That the stand-in notices what a GPU might let pass.

#include <set>

#include "codegen/cuda/nvrtc.h"
#include "codegen/cuda/prelude.h"
#include "tests/catch.h"
#include "tests/cuda/cuda_runner.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

namespace cuda = runtime::cuda;

/// Runs two blocks of 64 threads, with 128 ints `x` that start as zeros and 64 shared ints `s`. It gives `x`.
std::vector<double> run_by_hand(std::string_view body) {
  const std::string kernel = fmt::format(R"(
extern "C" __global__ void __launch_bounds__(64) by_hand(int* x) {{
  extern __shared__ __align__(16) unsigned char shared[];
  int* const s = reinterpret_cast<int*>(shared);
  const int b = blockIdx.x, t = threadIdx.x;
  {}
}})",
                                         body);
  const cuda::Device& device = cuda::Device::at(0);
  const cuda::LoadedModule module(
      device, codegen::cuda::compile_to_cubin(codegen::cuda::prelude_for(kernel) + kernel, device.architecture));
  ir::Array x(DType::Int32, {128});
  const DeviceBuffer buffer(x);
  void* address = buffer.data();
  void* parameter = &address;
  const cuda::DeviceScope scope(device);
  const cuda::LaunchConfiguration grid = {.blocks = {2, 1, 1}, .threads = {64, 1, 1}, .shared_bytes = 256};
  cuda::driver().launch(&grid, module.function("by_hand"), &parameter, nullptr);
  buffer.read(x);
  return elements_of(x);
}

/// Takes out occurrence `number` of a statement from the kernels of a graph, and gives what running them then throws.
/// Nothing if they have no such occurrence.
std::optional<std::string> error_without(std::string_view statement, int number, const ir::Graph& graph,
                                         Scheduling scheduling) {
  bool found = false;
  scheduling.tamper = [&](std::string source) {
    size_t at = source.find("__global__");
    for (int i = 0; i <= number && at != std::string::npos; ++i) at = source.find(statement, at + 1);
    if (at == std::string::npos) return source;
    found = true;
    return source.erase(at, source.find(';', at) - at);
  };
  const Runner run = cuda_runner(graph, scheduling);
  if (!found) return std::nullopt;
  try {
    run(random_inputs(graph, {}, 1), {});
    return "nothing";
  } catch (const Error& error) {
    return error.what();
  }
}

void check_each_barrier(std::string_view text, const Scheduling& scheduling = {}) {
  const ir::Graph graph = hir(text);
  int number = 0;
  for (; const auto error = error_without("__syncthreads", number, graph, scheduling); ++number) {
    INFO("without barrier " << number << " in " << text);
    CHECK_THAT(*error, ContainsSubstring("race"));
  }
  INFO(text);
  CHECK(number > 0);
}

TEST_CASE("taking any barrier out of a kernel makes its run fail", only_on_stand_in()) {
  check_each_barrier("input x : f32[3, 2048]; output y = sum(x, axes=[1])");
  check_each_barrier("input x : f32[200, 32]; output y = amax(x, axes=[0])");
  check_each_barrier("input x : f32[2, 3000]; output y = cumsum(x, axis=1)");
  check_each_barrier("input x : i32[500]; output y = sort(x, axis=0, size=500)");
  check_each_barrier("input a : f16[32, 512]; input b : f16[512, 32]; output c = matmul(a, b)",
                     {.choices = {{"tile_rows", 32}, {"tile_columns", 32}, {"stages", 2}}});
}

TEST_CASE("not waiting for asynchronous copies makes a run fail", only_on_stand_in()) {
  const ir::Graph graph = hir("input a : f16[32, 512]; input b : f16[512, 32]; output c = matmul(a, b)");
  CHECK_THAT(error_without("await_copies", 0, graph, {}).value(), ContainsSubstring("while cp.async is filling it"));
}

TEST_CASE("not waiting for earlier kernels makes a run fail", only_on_stand_in()) {
  const ir::Graph graph = hir("input x : f32[64]; output y = neg(x)");
  CHECK_THAT(error_without("take_turn", 0, graph, {}).value(), ContainsSubstring("earlier kernels may still run"));
}

TEST_CASE("the stand-in refuses what CUDA leaves undefined", only_on_stand_in()) {
  using Case = std::pair<const char*, const char*>;
  const auto [body, message] =
      GENERATE(Case("x[64 * b + t + 1] = 1;", "out of bounds: it writes 4 bytes at 512"),
               Case("x[t] = x[t - 1];", "out of bounds: it reads 4 bytes at -4"),
               Case("s[t + 1] = 1;", "out of bounds: it writes 4 bytes at 256 in shared memory"),
               Case("store(x + 2, load<4>(x + 8));", "misaligned"), Case("s[t] = t; x[t] = s[t ^ 1];", "race"),
               Case("s[0] = t;", "race"),
               Case("copy_async<4>(s + t, x + t); commit_copies(); x[t] = s[t];", "while cp.async is filling it"),
               Case("if (t < 32) __syncthreads();\n else __syncthreads();", "divergence"),
               Case("if (t % 2) x[t] = exchange(t, 0); __syncthreads();", "deadlock"));
  CAPTURE(body);
  CHECK_THROWS_WITH(run_by_hand(body), ContainsSubstring(message));
}

TEST_CASE("the stand-in runs blocks and threads in changing orders", only_on_stand_in()) {
  std::set<std::vector<double>> orders;
  for (int run = 0; run < 3; ++run) orders.insert(run_by_hand("if (t > 0) x[64 * b + t] = atomicAdd(x, 1);"));
  CHECK(orders.size() == 3);
}

TEST_CASE("shared memory on the stand-in starts as rubbish in each block", only_on_stand_in()) {
  CHECK(run_by_hand("x[64 * b + t] = s[t]; s[t] = 5;") == std::vector<double>(128, -1));
}

// These hold on a real GPU too, which is what ties the stand-in to it.

TEST_CASE("ldmatrix gives each lane two neighbours of a row, or of a column") {
  const std::vector<double> x = run_by_hand(R"(
    s[t] = 2 * t | (2 * t + 1) << 16;
    __syncthreads();
    const vec<int, 2> m = b == 0 ? load_matrices<2>(s + t % 16 * 4) : load_transposed<2>(s + t % 16 * 4);
    x[64 * b + t] = t < 32 ? m[0] : m[1];)");
  for (int t = 0; t < 64; ++t) {
    const int in_column = t / 32 * 64 + t % 4 * 16 + t % 32 / 4;
    CHECK(x[t] == (2 * t | (2 * t + 1) << 16));
    CHECK(x[64 + t] == (in_column | (in_column + 8) << 16));
  }
}

TEST_CASE("the fragments of mma lie as the PTX manual has them") {
  const std::vector<double> x = run_by_hand(R"(
    const int group = t % 32 / 4, k = t % 4 * 2;
    const auto pair = [](int low, int high) { return int(to_f16(low).bits | to_f16(high).bits << 16); };
    const auto a = [&](int row, int k) { return pair(row * 16 + k, row * 16 + k + 1); };
    const auto w = [&](int k) { return pair(k * k % 7 + group * k, (k + 1) * (k + 1) % 7 + group * (k + 1)); };
    const vec<float, 4> c =
        mma_f16({a(group, k), a(group + 8, k), a(group, k + 8), a(group + 8, k + 8)}, {w(k), w(k + 8)}, {1, 1, 1, 1});
    if (b == 0 && t < 32) for (int i = 0; i < 4; ++i) x[(group + i / 2 * 8) * 8 + k + i % 2] = c[i];)");
  std::vector<double> expected(128, 1);
  for (int i = 0; i < 128; ++i) {
    const int row = i / 8;
    for (int k = 0; k < 16; ++k) expected[i] += (row * 16 + k) * (k * k % 7 + i % 8 * k);
  }
  CHECK(x == expected);
}

}  // namespace
}  // namespace hagane::testing
