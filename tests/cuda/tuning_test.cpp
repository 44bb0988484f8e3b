// Nothing here depends on which schedule is really the fastest.

#include "codegen/driver.h"
#include "codegen/tune/gpu_backend.h"
#include "codegen/tune/search.h"
#include "codegen/tune/tuning_file.h"
#include "passes/optimize.h"
#include "runtime/cuda/allocator.h"
#include "tests/catch.h"
#include "tests/codegen/checker.h"
#include "tests/cuda/cuda_runner.h"
#include "tests/support/hir.h"
#include "tests/support/temporary_folder.h"

namespace hagane::codegen {
namespace {

using testing::hir;

constexpr std::string_view kMap = "input x : f32[5003]; output y = mul(x, 3)";
constexpr std::string_view kMatmul = "input x : f32[32, 48]; input w : f32[48, 16]; output y = matmul(x, w)";

struct Planned {
  explicit Planned(std::string_view text)
      : plan(passes::plan(passes::optimize(hir(text), {}, passes::Processor::Gpu), passes::Processor::Gpu)) {}

  passes::Plan plan;
  std::unique_ptr<Backend> backend = gpu_backend({plan, cuda_target(0), plan.hints}, 0);
};

bool calls_library(const Compiled& compiled) {
  return std::holds_alternative<runtime::cuda::Matmul>(compiled.cuda_program->steps().at(0).work);
}

TEST_CASE("a GPU's workbench runs kernels of each kind, and accepts their candidates") {
  const std::string text =
      GENERATE(as<std::string>(), kMatmul, "symbol n = 37; input x : bf16[n, 300]; output y = softmax(x, axis=1)",
               "input x : f32[9000]; output y = sum(x, axes=[0])", "input x : f64[777]; update x = sqrt(x)",
               "input t : f32[3, 50]; input i : i64[40, 50]; output y = gather(t, mul(i, 9), axes=[0], wrap=false)");
  CAPTURE(text);
  const Planned planned(text);
  InputPool pool(*planned.backend);
  for (const passes::Launch& launch : planned.plan.launches) {
    Search search(launch, *planned.backend, {});
    Workbench bench(launch, *planned.backend, search.heuristic(), pool);
    CHECK(bench.time(search.heuristic()) > 0);
    Checker checker(bench);
    search.step(checker, [] { return false; });
    CHECK(search.tried() > 0);
    for (const std::string& reason : search.rejected()) FAIL_CHECK(reason);
  }
}

TEST_CASE("a GPU's workbench notices other results") {
  const Planned planned(kMap);
  const Search search(planned.plan.launches[0], *planned.backend, {});
  InputPool pool(*planned.backend);
  Workbench bench(planned.plan.launches[0], *planned.backend, search.heuristic(), pool);
  for (const char* wrong :
       {"input x : f32[5003]; output y = mul(x, 3.01)", "input x : f32[5002]; output y = mul(x, 3)"}) {
    const Planned other(wrong);
    runtime::cuda::synchronize(runtime::cuda::Device::at(0));  // each backend has a stream of its own
    CHECK_FALSE(bench.is_right(Search(other.plan.launches[0], *other.backend, {}).heuristic()));
  }
}

TEST_CASE("a tuning file decides between cuBLASLt and our kernel, for its own GPU only") {
  const testing::TemporaryFolder folder;
  const ir::Graph graph = hir(kMatmul);
  int lines = 0;
  const Tuning search = {
      .search = true, .seconds = 1e-9, .file = folder / "file", .report = [&](std::string_view) { ++lines; }};
  compile(graph, cuda_target(0), 0, {}, search);
  CHECK(std::exchange(lines, 0) > 0);
  CHECK(cached_bytes(runtime::cuda::Device::at(0)) == 0);
  compile(graph, cuda_target(0), 0, {}, search);
  CHECK(lines == 0);

  TuningRecord record = read_tuning_file(folder / "file").at(0);
  for (const int library : {0, 1}) {
    record.choices = {{"library", library}};
    add_to_tuning_file(folder / "file", {&record, 1});
    CHECK(calls_library(compile(graph, cuda_target(0), 0, {}, {.file = folder / "file"})) == (library == 1));
  }
  gpu::Target other = cuda_target(0);
  ++other.multiprocessors;
  CHECK(compile(graph, other, 0, {}, {.file = folder / "file"}).tuned_kernels == 0);
}

TEST_CASE("a search on a GPU does not swallow a check that the user's work has failed") {
  const testing::TemporaryFolder folder;
  const auto failing = testing::compile_for_cuda(hir("input x : i32[1]; output y = div(x, x)")).program;
  const testing::DeviceBuffer zero(ir::Array(DType::Int32, {1}));
  const testing::DeviceBuffer result(sizeof(int32_t));
  failing->run({std::array{zero.data()}, std::array{result.data()}}, nullptr, nullptr);
  CHECK_THROWS_WITH(compile(hir(kMap), cuda_target(0), 0, {}, {.search = true, .file = folder / "file"}),
                    ContainsSubstring("division by zero"));
}

}  // namespace
}  // namespace hagane::codegen
