#include "tools/command/compiled_model.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

/// Stages are printed as they come, so that a compile that fails still shows how far it got.
void print_all_stages(const Model& model) {
  compile(model, passes::PassLog([](std::string_view stage, std::string_view, std::string_view text) {
            fmt::print("======== {}\n{}\n", stage, text);
          }));
}

/// A pass may come several times. After the passes, the compile goes no further than needed, so that NVRTC may be
/// missing for any stage but its own.
void print_stage(const Model& model, const std::string& wanted) {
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

}  // namespace

void dump(const ModelOptions& options, const std::string& stage, const std::string& output_folder) {
  const Model model = load_model(options);
  if (!output_folder.empty()) {
    compile(model, open_dump(output_folder, options));
  } else if (stage.empty()) {
    print_all_stages(model);
  } else {
    print_stage(model, stage);
  }
}

}  // namespace hagane::command
