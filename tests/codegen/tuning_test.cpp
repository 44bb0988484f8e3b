// Nothing here depends on which schedule is really the fastest.
#include <random>

#include "codegen/driver.h"
#include "codegen/link.h"
#include "codegen/tune/cpu_backend.h"
#include "codegen/tune/reach.h"
#include "codegen/tune/search.h"
#include "codegen/tune/tuning_file.h"
#include "passes/optimize.h"
#include "tests/catch.h"
#include "tests/codegen/checker.h"
#include "tests/support/arrays.h"
#include "tests/support/guarded_buffer.h"
#include "tests/support/hir.h"
#include "tests/support/random_images.h"
#include "tests/support/temporary_folder.h"

namespace hagane::codegen {
namespace {

using testing::hir;
using testing::TemporaryFolder;

constexpr std::string_view kMap = "input x : f32[5003]; output y = mul(x, 3)";

/// A program, with what the tuner needs to know about it.
struct Planned {
  explicit Planned(const ir::Graph& source) : graph(passes::optimize(source, {})) {}
  explicit Planned(std::string_view text) : Planned(hir(text)) {}

  const passes::Launch& launch() const { return plan.launches.front(); }

  ir::Graph graph;
  passes::Plan plan = passes::plan(graph);
  std::vector<int64_t> hints = plan.hints;
  Workload workload{plan, cpu::host_target(), hints};
  std::unique_ptr<Backend> backend = cpu_backend(workload);
};

/// Makes times up: each is a function of whether the code is the heuristic's.
struct ScriptedJudge : Judge {
  ScriptedJudge(
      const Search& search, std::function<double(bool)> seconds, std::function<bool()> right = [] { return true; })
      : heuristic(&search.heuristic()), seconds(std::move(seconds)), right(std::move(right)) {}

  double time(const Trial& code) override { return seconds(&code == heuristic); }
  bool is_right(const Trial& /*code*/) override { return right(); }

  const Trial* heuristic;
  std::function<double(bool)> seconds;
  std::function<bool()> right;
};

void run_to_end(Search& search, Judge&& judge) {
  while (!search.is_complete()) search.step(judge, [] { return false; });
}

Tuning quiet_search(const std::filesystem::path& file, double seconds, int& lines) {
  return {.search = true, .seconds = seconds, .file = file, .report = [&lines](std::string_view) { ++lines; }};
}

TEST_CASE("only a win that repeats and gives the right results replaces the heuristic") {
  const Planned planned(kMap);
  Search search(planned.launch(), *planned.backend, {});
  const auto twice_as_fast = [](bool is_heuristic) { return is_heuristic ? 2e-4 : 1e-4; };

  SECTION("a steady win") {
    run_to_end(search, ScriptedJudge(search, twice_as_fast));
    CHECK(search.choices().size() == 1);
    CHECK(search.speedup() == 2);
    CHECK_THAT(search.describe_choices(), ContainsSubstring("(was ") && ContainsSubstring(", 2.00x)"));
  }
  SECTION("candidates that cannot run") {
    run_to_end(search,
               ScriptedJudge(search, [](bool is_heuristic) { return is_heuristic ? 1.0 : throw Error("refused"); }));
    CHECK(search.choices().empty());
    CHECK_THAT(search.rejected().at(0), ContainsSubstring("refused"));
  }
  SECTION("a suggestion, less what does not apply") {
    Search other(planned.launch(), *planned.backend, {});
    run_to_end(other, ScriptedJudge(other, twice_as_fast));
    Choices suggested = other.choices();
    suggested["no such decision"] = 1;
    search.suggest(suggested);
    run_to_end(search, ScriptedJudge(search, twice_as_fast));
    CHECK(search.choices().size() == 1);
    CHECK_FALSE(search.choices().contains("no such decision"));
  }
  SECTION("other results") {
    run_to_end(search, ScriptedJudge(search, twice_as_fast, [] { return false; }));
    CHECK(search.choices().empty());
    CHECK(std::ssize(search.rejected()) == search.tried());
  }
  SECTION("a slower schedule on a machine whose speed varies by half") {
    std::mt19937 random(1);
    const auto noisy = [&](bool is_heuristic) {
      return (is_heuristic ? 1e-4 : 1.05e-4) * (1 + static_cast<double>(random() % 50) / 100);
    };
    run_to_end(search, ScriptedJudge(search, noisy));
    CHECK(search.choices().empty());
  }
  SECTION("a lucky streak") {
    bool is_over = false;  // once the first series has been won, and the results are checked
    const auto lucky = [&](bool is_heuristic) { return is_heuristic || is_over ? 2e-4 : 1e-4; };
    run_to_end(search, ScriptedJudge(search, lucky, [&] { return is_over = true; }));
    CHECK(is_over);
    CHECK(search.choices().empty());
  }
  CHECK(search.tried() > 0);
}

TEST_CASE("the workbench runs kernels that index, divide and work in place, and accepts their candidates") {
  const Planned planned(
      GENERATE(as<std::string>(), kMap,
               "symbol n = 37; input x : f32[n, 70]; input w : f32[70, 45]; output y = tanh(matmul(x, w))",
               "input t : f32[3, 50]; input j : i64[40, 1]; i = broadcast(j, shape=[40, 50]); output y = gather(t, i, "
               "axes=[0], wrap=false)",
               "input t : f32[3, 50]; input j : i64[40, 1]; i = broadcast(j, shape=[40, 50]); output y = gather(t, "
               "mul(i, 9), axes=[0], wrap=false)",
               "input a : i32[300]; input b : i32[300]; output y = div(a, b)",
               "input x : bf16[9, 300]; output y = softmax(x, axis=1)", "input x : f64[777]; update x = sqrt(x)"));
  InputPool pool(*planned.backend);
  for (const passes::Launch& launch : planned.plan.launches) {
    Search search(launch, *planned.backend, {});
    Workbench bench(launch, *planned.backend, search.heuristic(), pool);
    CHECK(bench.time(search.heuristic()) > 0);

    Checker checker(bench);
    search.step(checker, [] { return false; });
  }
}

TEST_CASE("no kernel reaches further than the workbench allows for") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const testing::RandomGraph sample = seed % 2 == 0 ? testing::random_graph(seed) : testing::random_image_graph(seed);
    const Planned planned(sample.graph);
    const CompiledKernels compiled = compile_kernels(planned.workload, group_launches(planned.workload), {});
    for (size_t i = 0; i < planned.plan.launches.size(); ++i) {
      const ir::Kernel& kernel = planned.plan.launches[i].kernel;
      ir::Sizes symbols = sample.runs.back();
      if (const std::optional<passes::Bundle>& bundle = planned.plan.launches[i].bundle) {
        symbols.resize(bundle->first_symbol);
        symbols.insert(symbols.end(), bundle->members.back().begin(), bundle->members.back().end());
      }
      passes::Plan alone{.launches = {{kernel}}};
      std::deque<testing::GuardedBuffer> buffers;
      std::vector<void*> addresses;
      for (const Reach& reach : reach_of(kernel, symbols)) {
        const int width = element_size(kernel.buffers[buffers.size()]);
        alone.launches[0].buffers.push_back({passes::Placement::Space::Input, static_cast<int>(buffers.size())});
        const std::vector<std::byte> zeros((reach.end - reach.first) * width);
        addresses.push_back(buffers.emplace_back(zeros, testing::GuardedBuffer::Guard::End).bytes().data() -
                            reach.first * width);
      }
      try {
        link(alone, {&compiled.code[i], 1}).run(addresses, {}, symbols);
      } catch (const Error&) {
        CHECK(kernel.fallible());
      }
      CHECK(std::ranges::all_of(buffers, &testing::GuardedBuffer::canaries_alive));
    }
  }
}

TEST_CASE("the workbench notices other results") {
  const Planned planned(kMap);
  const Search search(planned.launch(), *planned.backend, {});
  InputPool pool(*planned.backend);
  Workbench bench(planned.plan.launches[0], *planned.backend, search.heuristic(), pool);
  for (const char* wrong :
       {"input x : f32[5003]; output y = mul(x, 3.01)", "input x : f32[5002]; output y = mul(x, 3)"}) {
    const Planned other(wrong);
    CHECK_FALSE(bench.is_right(Search(other.launch(), *other.backend, {}).heuristic()));
  }
}

TEST_CASE("a search is done once, and a larger budget takes up an unfinished one") {
  const TemporaryFolder folder;
  const auto lines_of_search = [&](double seconds) {
    int lines = 0;
    compile(hir(kMap), {}, quiet_search(folder / "file", seconds, lines));
    return lines;
  };
  CHECK(lines_of_search(1e-9) > 0);
  CHECK_FALSE(read_tuning_file(folder / "file").at(0).complete);
  CHECK(lines_of_search(1e-9) == 0);
  CHECK(lines_of_search(0) == 0);
  CHECK(lines_of_search(1e6) > 0);
  CHECK(read_tuning_file(folder / "file").at(0).complete);
  CHECK(lines_of_search(1e7) == 0);
}

TEST_CASE("an interrupted search keeps what it has found") {
  const TemporaryFolder folder;
  const ir::Graph graph = hir("input x : f32[900]; input z : i32[70]; output a = neg(x); output b = sum(z, axes=[0])");
  int lines = 0;
  Tuning tuning = quiet_search(folder / "file", 1e6, lines);
  tuning.check_interrupt = [&] {
    if (!read_tuning_file(folder / "file").empty()) throw std::logic_error("interrupted");
  };
  CHECK_THROWS_WITH(compile(graph, {}, tuning), "interrupted");
  CHECK(read_tuning_file(folder / "file").size() == 1);
}

TEST_CASE("a search times Winograd's algorithm for a convolution, and any mode follows its record") {
  const TemporaryFolder folder;
  const ir::Graph graph = hir(R"(
    input x : f32[2, 16, 7, 9]; input w : f32[16, 16, 3, 3]; input b : f32[16]
    output y = relu(convolution(x, w, b, groups=1, dilation=[1, 1], padding=[1, 1], stride=[1, 1])))");
  int lines = 0;
  Tuning tuning = quiet_search(folder / "file", 1e6, lines);
  tuning.check_interrupt = [&] {
    if (!read_tuning_file(folder / "file").empty()) throw std::logic_error("on to the kernels");
  };
  CHECK_THROWS_WITH(compile(graph, {}, tuning), "on to the kernels");
  TuningRecord record = read_tuning_file(folder / "file").at(0);
  CHECK(record.summary == "convolution of f32[2, 7, 9, 16] by f32[16, 16, 3, 3]");
  CHECK(record.complete);

  std::vector<ir::Array> inputs = {testing::uniform_array(DType::Float32, {2, 16, 7, 9}, 1),
                                   testing::uniform_array(DType::Float32, {16, 16, 3, 3}, 2),
                                   testing::uniform_array(DType::Float32, {16}, 3)};
  ir::Array result = testing::run_interpreted(graph, inputs)[0];
  const std::vector<std::byte> expected(result.bytes().begin(), result.bytes().end());
  const std::vector<void*> operands = {inputs[0].bytes().data(), inputs[1].bytes().data(), inputs[2].bytes().data()};
  for (const int64_t tiles : {2, 3, 4}) {
    record.choices = {{"winograd", tiles}};
    add_to_tuning_file(folder / "file", {&record, 1});
    const Compiled compiled = compile(graph, {}, {.file = folder / "file"});
    CHECK((compiled.kernels == compile(graph, {}).kernels) == (tiles == 3));
    std::ranges::fill(result.bytes(), std::byte{0});
    compiled.program->run(operands, std::vector<void*>{result.bytes().data()}, {});
    CHECK(worst_difference(result.bytes(), expected, DType::Float32).error < 1e-4);
  }
}

TEST_CASE("any mode follows a tuning file, but only its records for this machine") {
  const TemporaryFolder folder;
  int lines = 0;
  compile(hir(kMap), {}, quiet_search(folder / "file", 1e-9, lines));
  TuningRecord record = read_tuning_file(folder / "file").at(0);

  const Planned planned(kMap);
  Search search(planned.launch(), *planned.backend, {});
  run_to_end(search, ScriptedJudge(search, [](bool is_heuristic) { return is_heuristic ? 2.0 : 1.0; }));
  record.choices = search.choices();
  add_to_tuning_file(folder / "file", {&record, 1});
  record.machine = "another";
  add_to_tuning_file(folder / "foreign", {&record, 1});

  const auto function_with = [](const Tuning& tuning) {
    return compile(hir(kMap), {}, tuning).program->steps()[0].function;
  };
  CHECK(function_with({.file = folder / "file"}) != function_with({}));
  CHECK(function_with({.file = folder / "foreign"}) == function_with({}));
  CHECK_THROWS_WITH(function_with({.file = folder / "missing"}), ContainsSubstring("there is no such file"));
}

}  // namespace
}  // namespace hagane::codegen
