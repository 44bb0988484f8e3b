#include <filesystem>

#include "codegen/report/program_stages.h"
#include "codegen/report/report.h"
#include "frontend/files/file.h"
#include "tools/command/compiled_model.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

/// Stages are printed as they come, so that a compile that fails still shows how far it got.
void print_all_stages(Model& model) {
  compile(model, passes::PassLog([](std::string_view stage, std::string_view, std::string_view text) {
            fmt::print("======== {}\n{}\n", stage, text);
          }));
}

/// A pass may come several times. After the passes, the compile goes no further than needed, so that NVRTC may be
/// missing for any stage but its own.
void print_stage(Model& model, const std::string& wanted) {
  struct Done : std::exception {};
  bool found = false;
  std::string others;
  try {
    compile(model, passes::PassLog([&](std::string_view stage, std::string_view extension, std::string_view text) {
              if (found && extension != "hir") throw Done();
              if (stage == wanted) {
                fmt::print("{}", text);
                found = true;
                if (extension != "hir") throw Done();
              } else {
                others += fmt::format("{}{}", others.empty() ? "" : ", ", stage);
              }
            }));
  } catch (const Done&) {
    return;
  }
  ir::fail({}, "this compile has no stage `{}`; it has {}", wanted, others);
}

/// The calls give the log's report its times. Random inputs may well fail a check, and it then has none.
void compile_and_call(Model model, const ModelOptions& options, const passes::PassLog& log) {
  if (model.target.kind == Target::Kind::Architecture) {
    compile(model, log);
    return;
  }
  const CompiledModel compiled(std::move(model), options.seed, log);
  try {
    for (int call = 0; call < codegen::kReportedCalls; ++call) compiled.call();
  } catch (const Error& error) {
    fmt::print(stderr, "hagane: the report may lack times, since a call failed: {}\n", error.what());
  }
}

}  // namespace

void dump_html(const ModelOptions& options, const std::string& path) {
  Model model = load_model(options);
  detail::OutputFile file(path, {"--html"});
  codegen::Report report(std::filesystem::path(options.path).filename());
  passes::PassLog log(std::bind_front(&codegen::Report::add, &report));
  log.makes_report = true;
  compile_and_call(std::move(model), options, log);
  file.write(report.html());
  file.commit();
}

void dump(const ModelOptions& options, const std::string& stage, const std::string& output_folder) {
  Model model = load_model(options);
  if (!output_folder.empty()) {
    compile(model, open_dump(output_folder, options));
  } else if (stage.empty()) {
    print_all_stages(model);
  } else {
    print_stage(model, stage);
  }
}

}  // namespace hagane::command
