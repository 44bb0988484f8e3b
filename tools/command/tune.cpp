#include <cstdio>

#include "tools/command/compiled_model.h"
#include "tools/command/subcommands.h"

namespace hagane::command {

void tune(const ModelOptions& options, double seconds) {
  bool has_searched = false;
  const auto print = [&](std::string_view line) {
    has_searched = true;
    fmt::print("{}\n", line);
    std::fflush(stdout);
  };
  Model model = load_model(options);
  const codegen::Compiled compiled =
      compile(model, open_dump("", options), {.search = true, .seconds = seconds, .report = print});
  if (has_searched) return;
  fmt::print("the tuning file already covers this model: {} of {} distinct kernels have a tuned schedule\n",
             compiled.tuned_kernels, compiled.distinct_kernels);
}

}  // namespace hagane::command
