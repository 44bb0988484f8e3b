#include <hagane/threads.h>

#include <filesystem>

#include "frontend/export/ahead_of_time.h"
#include "frontend/export/c_header.h"
#include "frontend/export/freeze_weights.h"
#include "frontend/export/saved_program.h"
#include "ir/text/scanner.h"
#include "tools/command/compiled_model.h"
#include "tools/command/onnx_model.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

constexpr int kDefaultOpset = 17;

void print_signature(const detail::StaticProgram& program) {
  const ir::Graph& graph = program.graph;
  const std::vector<std::string> symbols = graph.symbol_names();
  const auto print = [&](std::string_view kind, const ir::Port& port) {
    const std::string name = ir::text::is_plain_name(port.name) ? port.name : ir::text::quote(port.name);
    fmt::print("{:8} {} : {}\n", kind, name, to_string(graph.type(port.value), symbols));
  };
  for (int input = 0; input < program.arguments(); ++input) print("input", graph.inputs()[input]);
  for (const ir::Port& port : graph.outputs) print("output", port);
  for (const ir::Constraint& constraint : program.constraints)
    fmt::print("needs    {}\n", to_string(constraint, symbols));
}

void write_object(Model model, const std::string& path, const ExportRequest& request) {
  const std::string stem = std::filesystem::path(path).stem();
  const std::string name = request.name.empty() ? detail::c_identifier(stem) : request.name;
  codegen::cpu::Destination destination = codegen::cpu::find_destination(request.triple, request.cpu);
  destination.target.threads = get_num_threads();

  detail::StaticProgram program = std::move(model.program);
  if (model.freezing) program = freeze_weights(std::move(program), destination.target, {});
  const codegen::aot::Object object = write_ahead_of_time(program, request.aot_folder, name, destination,
                                                          {.file = model.tuning_file, .brought = &program.carried});
  print_signature(program);
  fmt::print("kernels  {} distinct, {} tuned, for {}\n", object.kernels, object.tuned_kernels, destination.tuned_for);
  fmt::print("wrote    {1}.o, {1}.h, {1}.weights and the runtime in {0}\n", request.aot_folder, name);
}

void write_saved_program(Model model, const ExportRequest& request) {
  detail::StaticProgram program = model.program;
  codegen::Carried made;
  if (request.kernels || !model.tuning_file.empty()) compile(model, {}, {.to_take = &made});
  if (!request.kernels) made.objects.clear();
  program.carried.objects = std::move(made.objects);
  for (const codegen::TuningRecord& record : made.records) program.carried.add(record);
  write_program(program, request.output, {"--output"});
  print_signature(program);
  fmt::print("wrote    {}, with {} kernels and {} tuning results\n", request.output, program.carried.objects.size(),
             program.carried.records.size());
}

void write_onnx(const Model& model, const ExportRequest& request) {
  save_as_onnx(model.program, request.output, request.opset.value_or(kDefaultOpset));
  print_signature(model.program);
  fmt::print("wrote    {}\n", request.output);
}

}  // namespace

void export_model(const ModelOptions& options, const ExportRequest& request) {
  Model model = load_model(options);
  if (request.output.ends_with(".onnx")) return write_onnx(model, request);
  if (!request.aot_folder.empty()) return write_object(std::move(model), options.path, request);
  write_saved_program(std::move(model), request);
}

}  // namespace hagane::command
