#include "tools/command/model.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "frontend/export/saved_program.h"
#include "ir/hash.h"
#include "ir/text.h"
#include "tools/command/onnx_model.h"

namespace hagane::command {
namespace {

using detail::StaticProgram;

/// A file that begins as a saved program does, or is named as one, is one. Any other is text.
StaticProgram read_model(const ModelOptions& options) {
  const detail::InputFile file(options.path, {});
  if (is_saved_program(file) || options.path.ends_with(".hagane"))
    return detail::read_program(options.path, options.trusted, {});
  if (static_cast<size_t>(file.size()) > ir::kMaxTextBytes) {
    file.fail("a graph's text has at most {} bytes, not {}", ir::kMaxTextBytes, file.size());
  }
  return {.graph = ir::parse_graph(file.read(0, file.size()), options.path, options.trusted)};
}

template <class Named>
int position_of(const std::string& name, std::span<const Named> items, std::string_view what) {
  const auto found = std::ranges::find(items, name, &Named::name);
  if (found != items.end()) return static_cast<int>(found - items.begin());
  std::string known;
  for (const Named& item : items) known += (known.empty() ? "" : ", ") + item.name;
  ir::fail({}, "the graph has no {} `{}`; it has {}", what, name, items.empty() ? "none" : known);
}

/// What the command line says of one input's type.
struct Given {
  std::string source;  // "x.npy holds"
  DType dtype;
  ir::Sizes sizes;
};

std::multimap<int, Given> read_inputs(Model& model, const ModelOptions& options) {
  const auto arguments = std::span(model.program.graph.inputs()).first(model.program.arguments());
  std::map<std::string, std::string> files = options.input_files;
  for (const ir::Port& port : arguments) {
    if (const std::optional<std::string> file = input_file(options, port.name)) files[port.name] = *file;
  }

  std::multimap<int, Given> given;
  for (const auto& [name, path] : files) {
    const int position = position_of(name, arguments, "input");
    NamedArray array = NamedArray::from_npy(name, path, model.program.input_type(position).dtype);
    given.emplace(position, Given{path + " holds", array.type().dtype, array.sizes()});
    model.given_inputs.emplace(position, std::move(array));
  }
  for (const auto& [name, sizes] : options.shapes) {
    const int position = position_of(name, arguments, "input");
    given.emplace(position, Given{"--shape makes it", model.program.input_type(position).dtype, sizes});
  }
  return given;
}

std::vector<int64_t> choose_symbols(const ir::Graph& graph, const std::multimap<int, Given>& given,
                                    const ModelOptions& options) {
  detail::KnownSizes known(graph.symbols.size());
  for (const auto& [name, value] : options.sizes) known[position_of(name, std::span(graph.symbols), "symbol")] = value;
  std::map<int, ir::Sizes> shapes;
  for (const auto& [position, input] : given) shapes.emplace(position, input.sizes);
  detail::solve_sizes(graph, shapes, known);
  std::vector<int64_t> symbols = graph.size_hints();
  for (size_t id = 0; id < known.size(); ++id) symbols[id] = known[id].value_or(symbols[id]);
  return symbols;
}

void check_given(const Model& model, int position, const Given& given) {
  const ir::Graph& graph = model.program.graph;
  const ir::TensorType& type = model.program.input_type(position);
  const bool same_kind = type.dtype == given.dtype && type.shape.size() == given.sizes.size();
  if (same_kind && ir::evaluate(type.shape, model.symbols) == given.sizes) return;

  const bool depends_on_symbols = same_kind && !std::ranges::all_of(type.shape, &ir::Expr::is_constant);
  ir::fail({}, "input {}: the graph takes {}{}, but {} {}", graph.inputs()[position].name,
           to_string(type, graph.symbol_names()),
           depends_on_symbols ? fmt::format(" with {} (see --size)", describe_symbols(model)) : "", given.source,
           ir::TensorType{given.dtype, {given.sizes.begin(), given.sizes.end()}});
}

NamedArray allocate(const Model& model, const ir::Port& port) {
  const ir::TensorType& type = model.program.graph.type(port.value);
  return {port.name, type.dtype, ir::evaluate(type.shape, model.symbols)};
}

Model bind(StaticProgram contents, const ModelOptions& options) {
  Model model{.program = std::move(contents),
              .tuning_file = options.tuning_file,
              .target = options.target,
              .tf32 = options.tf32,
              .freezing = options.freezing};
  StaticProgram& program = model.program;
  const std::multimap<int, Given> given = read_inputs(model, options);
  model.symbols = choose_symbols(program.graph, given, options);
  for (const auto& [position, input] : given) check_given(model, position, input);
  program.check_sizes(model.symbols, {});

  if (options.fixes_sizes) {
    program = with_fixed_sizes(std::move(program), std::exchange(model.symbols, {}));
  } else if (program.carried.records.empty() && program.carried.objects.empty()) {
    for (size_t id = 0; id < model.symbols.size(); ++id) program.graph.symbols[id].hint = model.symbols[id];
  }
  return model;
}

}  // namespace

std::string file_name_for(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c == '/' || c == '\0'; }, '_');
  return name + ".npy";
}

std::optional<std::string> input_file(const ModelOptions& options, const std::string& name) {
  if (options.input_files.contains(name)) return options.input_files.at(name);
  if (options.input_folder.empty() || options.shapes.contains(name)) return std::nullopt;
  return fmt::format("{}/{}", options.input_folder, file_name_for(name));
}

Model load_model(const ModelOptions& options) {
  if (!options.path.ends_with(".onnx")) return bind(read_model(options), options);
  ModelOptions rest = options;
  StaticProgram program = trace_onnx(rest);
  return bind(std::move(program), rest);
}

std::vector<NamedArray> take_inputs(Model& model, uint64_t seed) {
  const StaticProgram& program = model.program;
  // A trained model's integers are tokens, masks and types, and 0 and 1 are in range for them all.
  const int largest_integer = program.weights.empty() ? 9 : 1;
  std::vector<NamedArray> inputs;
  for (const ir::Port& port : program.graph.inputs()) {
    const int position = static_cast<int>(inputs.size());
    if (position >= program.arguments()) {
      const auto& [dtype, shape] = program.input_type(position);
      inputs.emplace_back(port.name, dtype, ir::evaluate(shape, {}), program.weights[position - program.arguments()]);
    } else if (auto given = model.given_inputs.extract(position)) {
      inputs.push_back(std::move(given.mapped()));
    } else {
      inputs.push_back(allocate(model, port));
      inputs.back().fill_randomly(ir::mix(ir::mix(0, seed), position), largest_integer);
    }
  }
  return inputs;
}

std::vector<NamedArray> allocate_outputs(const Model& model) {
  std::vector<NamedArray> outputs;
  for (const ir::Port& port : model.program.graph.outputs) outputs.push_back(allocate(model, port));
  return outputs;
}

std::string describe_symbols(const Model& model) {
  return detail::describe_symbols(model.program.graph, model.symbols);
}

}  // namespace hagane::command
