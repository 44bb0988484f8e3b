// The `hagane` command: its options and exit codes.
#include <hagane/threads.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "frontend/export/c_header.h"
#include "runtime/thread_pool.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

template <class Number>
Number parse_count(const std::string& option, const std::string& text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-')) {
    throw CLI::ValidationError(option, fmt::format("expected a whole number from 0 to {}, not `{}`",
                                                   std::numeric_limits<Number>::max(), text));
  }
  return value;
}

/// "1x128", or nothing for a scalar.
ir::Sizes parse_shape(const std::string& text) {
  ir::Sizes sizes;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find('x', start), text.size());
    sizes.push_back(parse_count<int64_t>("--shape", text.substr(start, end - start)));
    start = end + 1;
  }
  return sizes;
}

/// "90", "500ms", "1.5m"
double parse_seconds(const std::string& option, const std::string& text) {
  const std::map<std::string, double> units = {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const auto unit = units.find(end);
  if (error != std::errc() || unit == units.end() || !std::isnormal(value * unit->second) || value < 0) {
    throw CLI::ValidationError(option,
                               fmt::format("expected a positive time such as 500ms, 60s, 5m or 1h, not `{}`", text));
  }
  return value * unit->second;
}

/// An option that may be given any number of times, each with a NAME=VALUE.
template <class Value, class Parse>
void add_assignments(CLI::App& command, const std::string& option, const std::string& form, const std::string& help,
                     std::map<std::string, Value>& values, Parse parse) {
  const auto assign = [option, form, parse, &values](const std::string& text) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos)
      throw CLI::ValidationError(option, fmt::format("expected {}, not `{}`", form, text));
    const std::string name = text.substr(0, equals);
    if (!values.emplace(name, parse(text.substr(equals + 1))).second) {
      throw CLI::ValidationError(option, fmt::format("`{}` is given twice", name));
    }
  };
  command.add_option(option)->description(help)->type_name(form)->take_all()->each(assign);
}

void add_target(CLI::App& command, ModelOptions& model) {
  const bool runs = command.get_name() != "dump";
  const std::string forms = runs ? "cpu, cuda or cuda:N" : "cpu, cuda, cuda:N or an architecture such as cuda:sm_90";
  command.add_option("--target")
      ->description(fmt::format("What to compile for: {} (default: cpu)", forms))
      ->type_name("TARGET")
      ->each([runs, forms, &model](const std::string& text) {
        const std::optional<Target> target = Target::parse(text);
        if (!target || (runs && target->kind == Target::Kind::Architecture))
          throw CLI::ValidationError("--target", fmt::format("expected {}, not `{}`", forms, text));
        model.target = *target;
      });
  command.add_flag("--tf32", model.tf32, "Let a GPU round the factors of float32 matrix products to TF32");
}

CLI::App& add_subcommand(CLI::App& app, const std::string& name, const std::string& help, ModelOptions& model) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("MODEL", model.path, "A saved program, an ONNX model (.onnx) or a graph in the text form (.hir)")
      ->required()
      ->type_name("FILE");
  add_assignments(command, "--input", "NAME=FILE.npy", "Read an input from a file; the others are random",
                  model.input_files, std::identity());
  command.add_option("--inputs", model.input_folder, "Read each other input from DIR/NAME.npy")->type_name("DIR");
  add_assignments(command, "--shape", "NAME=1x128", "Set the shape of a random input", model.shapes, parse_shape);
  add_assignments(command, "--size", "NAME=N", "Set a symbolic size; the others follow the inputs, or their hints",
                  model.sizes, [](const std::string& text) { return parse_count<int64_t>("--size", text); });
  command.add_flag("--static", model.fixes_sizes, "Compile for these sizes alone");
  command.add_option("--seed")
      ->description("Seed of the random inputs (default: 0)")
      ->type_name("N")
      ->each([&model](const std::string& text) { model.seed = parse_count<uint64_t>("--seed", text); });
  command
      .add_option_function<int>(
          "--threads", [](int count) { set_num_threads(count); }, "Threads to work on (default: one for each CPU)")
      ->type_name("N")
      ->check(CLI::Range(1, runtime::kMaxThreads).description(""));
  command.add_option("--tuning-file", model.tuning_file, "The schedules that `hagane tune` has found")
      ->type_name("FILE");
  command.add_flag_callback(
      "--no-freezing", [&model] { model.freezing = false; },
      "Leave the weights as they are, neither folded nor packed");
  command.add_flag("--trusted", model.trusted,
                   "Run a saved program's native code, and read the sources that a model names");
  if (name != "export") add_target(command, model);
  return command;
}

void validate(const ExportRequest& request) {
  const bool is_onnx = request.output.ends_with(".onnx");
  if (is_onnx && request.kernels) throw CLI::ValidationError("--kernels", "an ONNX model cannot hold them");
  if (!is_onnx && request.opset) throw CLI::ValidationError("--opset", "it needs an --output whose name ends in .onnx");
  if (request.output.ends_with(".hir"))
    throw CLI::ValidationError("--output", "a saved program is not text; `hagane dump --stage captured` prints that");
  if (!request.name.empty() && detail::c_identifier(request.name) != request.name) {
    throw CLI::ValidationError(
        "--name", fmt::format("expected a letter and then letters, digits or underscores, not `{}`", request.name));
  }
}

CLI::App& add_export(CLI::App& app, ModelOptions& model, ExportRequest& request) {
  CLI::App& command = add_subcommand(app, "export", "Save a model, or compile it ahead of time for C", model);
  const auto is_named = [](const std::string& path) { return std::string(path.empty() ? "it is empty" : ""); };
  CLI::App& ways = *command.add_option_group("What to write")->require_option(1);
  CLI::Option* const output =
      ways.add_option("--output", request.output, "A saved program, or an ONNX model if it ends in .onnx")
          ->type_name("FILE")
          ->check(is_named);
  CLI::Option* const aot = ways.add_option("--aot", request.aot_folder, "An object, its header, weights and runtime")
                               ->type_name("DIR")
                               ->check(is_named);
  command.add_flag("--kernels", request.kernels, "Also save the machine code for this CPU")->needs(output);
  command.add_option("--opset", request.opset, "Of an ONNX model (default: 17)")->type_name("N")->needs(output);
  command.add_option("--name", request.name, "Of the object's files and functions (default: the model's)")
      ->type_name("NAME")
      ->needs(aot);
  command.add_option("--target", request.triple, "x86_64-linux-gnu or aarch64-linux-gnu (default: this machine's)")
      ->type_name("TRIPLE")
      ->needs(aot);
  command.add_option("--cpu", request.cpu, "The oldest CPU to run on, such as x86-64-v3 (default: this one)")
      ->type_name("NAME")
      ->needs(aot);
  command.callback([&request] { validate(request); });
  return command;
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Compiles a tensor program for a CPU or a GPU, to run it, look inside it, time, tune or export it.",
               "hagane");
  app.set_version_flag("--version", "hagane " HAGANE_VERSION);
  app.require_subcommand(0, 1);

  ModelOptions model;
  std::string output;
  std::string stage;
  double seconds = 1;

  CLI::App& run_command = add_subcommand(app, "run", "Compile a model, call it once and print its results", model);
  run_command.add_option("--output", output, "Also save each result as DIR/NAME.npy")->type_name("DIR");
  Reference reference = Reference::None;
  run_command.add_option("--verify")
      ->description("Compare the results with those of the interpreter, or of the code for the CPU")
      ->type_name("REFERENCE")
      ->check(CLI::IsMember({"interpreter", "cpu"}))
      ->each([&](const std::string& text) { reference = text == "cpu" ? Reference::Cpu : Reference::Interpreter; });

  CLI::App& dump_command = add_subcommand(app, "dump", "Print what each stage of the compiler makes of a model", model);
  CLI::Option* const stage_option = dump_command.add_option(
      "--stage", stage, "Only captured, optimized, kernels, schedules, loops, llvm, assembly, cuda, ptx or a pass");
  CLI::Option* const output_option =
      dump_command.add_option("--output", output, "Write numbered files under DIR instead")
          ->type_name("DIR")
          ->excludes(stage_option);
  std::string report;
  const CLI::Option* const html_option =
      dump_command
          .add_option("--html", report, "Write one web page instead, with each kernel's time (default: report.html)")
          ->type_name("[FILE]")
          ->expected(0, 1)
          ->excludes(stage_option, output_option);

  CLI::App& bench_command = add_subcommand(app, "bench", "Time a model's compile and its calls", model);
  bench_command.add_option("--seconds", seconds, "How long to go on calling (default: 1)")
      ->type_name("S")
      ->check(CLI::Range(0.0, 3600.0).description(""));
  bool by_kernel = false;
  bench_command.add_flag("--kernels", by_kernel, "Also time each kernel");

  CLI::App& tune_command = add_subcommand(app, "tune", "Search for faster schedules of a model's kernels", model);
  tune_command.get_option("--tuning-file")->description("Where to add the results (default: in the cache folder)");
  double budget = 0;
  tune_command.add_option("--budget")
      ->description("How long to search, such as 60s or 5m (default: 2 to 15 s, or on a GPU 30 to 60 s)")
      ->type_name("TIME")
      ->each([&budget](const std::string& text) { budget = parse_seconds("--budget", text); });

  ExportRequest request;
  const CLI::App& export_command = add_export(app, model, request);

  const CLI::App& doctor_command = *app.add_subcommand("doctor", "Report the CPU, the cache, and what GPUs need");

  CLI::App& cache_command = *app.add_subcommand("cache", "Look at the disk cache, or empty it")->require_subcommand(1);
  const CLI::App& info_command = *cache_command.add_subcommand("info", "Print its folder and its size");
  const CLI::App& clear_command = *cache_command.add_subcommand("clear", "Remove its kernels");

  // Set last, since subcommands would inherit it.
  app.footer("`hagane SUBCOMMAND --help` lists its options.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }

  if (run_command.parsed()) {
    run(model, output, reference);
  } else if (html_option->count() > 0) {
    dump_html(model, report.empty() ? "report.html" : report);
  } else if (dump_command.parsed()) {
    dump(model, stage, output);
  } else if (bench_command.parsed()) {
    bench(model, seconds, by_kernel);
  } else if (tune_command.parsed()) {
    tune(model, budget);
  } else if (export_command.parsed()) {
    model.keeps_dynamic = !model.fixes_sizes;
    export_model(model, request);
  } else if (doctor_command.parsed()) {
    doctor();
  } else if (info_command.parsed()) {
    cache_info();
  } else if (clear_command.parsed()) {
    cache_clear();
  } else {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  if (std::fflush(stdout) != 0) ir::fail({}, "cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace hagane::command

int main(int argc, char** argv) {
  try {
    return hagane::command::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "hagane: {}\n", error.what());
    return hagane::command::kFailure;
  }
}
