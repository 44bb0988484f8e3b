// Files as people save them, wherever they put them, and in a process of any locale.

#include <hagane/data_parallel.h>
#include <hagane/export.h>
#include <hagane/training_state.h>

#include <clocale>
#include <locale>
#include <nlohmann/json.hpp>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "codegen/driver.h"
#include "codegen/tune/tuning_file.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/deepspeed_config.h"
#include "frontend/export/ahead_of_time.h"
#include "frontend/extending/schema.h"
#include "ir/text.h"
#include "tests/frontend/checks.h"
#include "tests/fuzz/targets.h"
#include "tests/support/temporary_folder.h"

namespace hagane::testing {
namespace {

namespace fs = std::filesystem;

std::string from_windows(std::string_view text) {
  std::string saved = "\xef\xbb\xbf";
  for (const char letter : text) saved += letter == '\n' ? "\r\n" : std::string(1, letter);
  return saved;
}

detail::DeepSpeedConfig read_config(const std::string& text) {
  const TemporaryFolder folder;
  overwrite(folder / "config.json", text);
  const detail::OpScope scope("initialize", Location());
  return detail::read_deepspeed_config(folder / "config.json", 1);
}

/// The stages of a compile for a GPU as far as its CUDA C, which takes no NVRTC.
std::map<std::string, std::string> stages_for_gpu(const ir::Graph& graph) {
  struct Done : std::exception {};
  std::map<std::string, std::string> stages;
  const passes::PassLog log([&](std::string_view stage, std::string_view extension, std::string_view text) {
    if (extension != "hir") stages.emplace(stage, text);
    if (stage == "cuda") throw Done();
  });
  CHECK_THROWS_AS(codegen::compile(graph, codegen::gpu::Target(), 0, log), Done);
  return stages;
}

/// German, for C and for C++. It is compiled here, since few machines have it.
class CommaLocale {
 public:
  CommaLocale() {
    const std::string command = fmt::format("localedef -i de_DE -f ISO-8859-1 '{}'", (folder_ / "de_DE").string());
    REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(bugprone-command-processor)
#ifdef __SANITIZE_ADDRESS__
    const __lsan::ScopedDisabler leaks_allowed;  // glibc's `newlocale` never frees its copy of the path
#endif
    setenv("LOCPATH", folder_.path().c_str(), /*replace=*/1);
    REQUIRE(std::setlocale(LC_ALL, "de_DE") != nullptr);
    std::locale::global(std::locale("de_DE"));
    REQUIRE((std::ostringstream() << 1234.5).str() == "1.234,5");
    REQUIRE(std::strtod("0,5", nullptr) == 0.5);
  }
  ~CommaLocale() {
    std::locale::global(std::locale::classic());
    unsetenv("LOCPATH");
  }
  CommaLocale(const CommaLocale&) = delete;
  CommaLocale& operator=(const CommaLocale&) = delete;

 private:
  TemporaryFolder folder_;
};

/// Text of each kind that has numbers in it, most of it made from numbers that were read.
std::map<std::string, std::string> texts_with_numbers() {
  const TemporaryFolder folder;
  const ir::Graph graph =
      ir::parse_graph("hir 1\ninput x : f32[1500]\noutput y = leaky_relu(mul(x, 1234.5), alpha=0.3)");
  std::map<std::string, std::string> texts = stages_for_gpu(graph);
  texts["text"] = to_string(graph);

  const Tensor y = detail::make_exported({graph})({-counting({1500})})[0];
  texts["tensor"] = (std::ostringstream() << y << y.sizes()).str();
  texts["error"] = error_of([&] { dropout(y, 1234.5); });
  save_npy(y, folder / "y.npy");
  save_safetensors({{"y", y}}, folder / "y.safetensors");
  codegen::add_to_tuning_file(folder / "tuning.json", codegen::read_tuning_file("tests/codegen/tuning_version1.json"));
  detail::write_ahead_of_time({graph}, folder.path(), "model", codegen::cpu::find_destination("", ""), {});
  for (const fs::path& file : fs::directory_iterator(folder.path())) texts[file.filename()] = contents_of(file);

  CHECK(read_config(R"({"train_batch_size": 1000, "gradient_clipping": 0.25})").max_norm == 0.25);
  const detail::OpScope scope("define", Location());
  CHECK(std::get<double>(*detail::parse_schema("f(float a=0.25) -> Tensor").parameters[0].preset) == 0.25);
  return texts;
}

TEST_CASE("text and JSON may have CRLF and a byte-order mark, and UTF-16 is refused by name") {
  for (const char* name : {"hir", "tuning", "checkpoint", "deepspeed"}) {
    INFO(name);
    const FuzzTarget& target = fuzz_target(name);
    const std::string seed = target.seeds().front();
    CHECK_NOTHROW(target.parse(from_windows(seed)));
    std::string wide = "\xff\xfe";
    for (const char letter : seed) wide += {letter, '\0'};
    CHECK_THROWS_WITH(target.parse(wide), ContainsSubstring("UTF-16"));
  }
  const std::string text = contents_of("tests/ir/version1_callees.hir");
  CHECK(to_string(ir::parse_graph(from_windows(text))) == to_string(ir::parse_graph(text)));
  const TemporaryFolder folder;
  overwrite(folder / "tuning.json", from_windows(contents_of("tests/codegen/tuning_version1.json")));
  CHECK(codegen::read_tuning_file(folder / "tuning.json") ==
        codegen::read_tuning_file("tests/codegen/tuning_version1.json"));
  CHECK(read_config(from_windows("{\n\"train_batch_size\": 12\n}\n")).micro_batch == 12);
}

TEST_CASE("paths may have spaces, accents, braces, bytes that are no UTF-8, and the longest of names") {
  const TemporaryFolder root;
  const fs::path folder = root / "mes modèles {0} 100%s \xe9";
  const fs::path path = folder / ("é" + std::string(253, 'x'));
  fs::create_directory(folder);
  nn::Linear layer(2, 1);
  const Tensor weight = layer.weight.detach().clone();

  save_npy(weight, path);
  CHECK(close(load_npy(path), weight, 0));
  save_training_state({&layer}, path);
  CHECK(close(load_safetensors(path).at("model.weight"), weight, 0));
  export_program(layer, {ones({1, 2})}).save(path);
  CHECK(close(load_program(path).weights().at("weight"), weight, 0));
  distributed::save_checkpoint({&layer}, folder / "à moitié");
  distributed::merge_checkpoint(folder / "à moitié", path);
  CHECK(close(load_safetensors(path).at("weight"), weight, 0));
  fs::remove(path);
  const codegen::TuningRecord record = {"machine", "kernel"};
  codegen::add_to_tuning_file(path, {&record, 1});
  CHECK(codegen::read_tuning_file(path) == std::vector{record});
  CHECK_THAT(error_of([&] { load_npy(path); }), ContainsSubstring(path));
}

TEST_CASE("a locale with decimal commas changes nothing that is read or written") {
  std::map<std::string, std::string> german;
  const TemporaryFolder folder;
  {
    const CommaLocale locale;
    german = texts_with_numbers();
    profiler::Profile profile;
    values(counting({5000}) * 3);
    profile.stop();
    profile.export_chrome_trace(folder / "trace.json");
    CHECK_THAT(profile.events().table(), ContainsSubstring("0.") && !ContainsSubstring("0,"));
  }
  const std::map<std::string, std::string> plain = texts_with_numbers();
  CHECK_THAT(plain.at("cuda"), ContainsSubstring("1234.5"));
  for (const auto& [name, text] : plain) {
    INFO(name);
    CHECK(german.at(name) == text);
  }
  CHECK(nlohmann::json::parse(contents_of(folder / "trace.json")).at("traceEvents").size() > 1);
}

TEST_CASE("the names of tensors, ops and files stay text in generated code") {
  const std::string name = R"("*/ \"\x0a#error escaped\x0d#error escaped {0} %s \\")";
  const ir::Graph graph =
      ir::parse_graph(fmt::format("hir 1\ninput x {0} : f32[8]\ny = exp(x) @ {0} {0}:1\noutput {0} = y", name));
  std::map<std::string, std::string> texts = stages_for_gpu(graph);
  codegen::compile(graph, passes::PassLog([&](std::string_view stage, std::string_view, std::string_view text) {
                     texts[fmt::format("{} for the CPU", stage)] = text;
                   }));
  const TemporaryFolder folder;
  detail::write_ahead_of_time({graph}, folder.path(), "model", codegen::cpu::find_destination("", ""), {});
  CHECK_THAT(contents_of(folder / "model.h"), ContainsSubstring("error_escaped") && !ContainsSubstring("#error"));
  CHECK_THAT(texts.at("cuda"), ContainsSubstring("#error escaped"));
  for (const auto& [stage, text] : texts) {
    INFO(stage);
    CHECK_THAT(text, !ContainsSubstring("\n#error") && !ContainsSubstring("\r") && !ContainsSubstring("\\\n"));
  }
}

}  // namespace
}  // namespace hagane::testing
