#include "tools/command/model.h"

#include <algorithm>
#include <optional>

#include "frontend/files/file.h"
#include "ir/hash.h"
#include "ir/text.h"
#include "ir/verifier.h"

namespace hagane::command {
namespace {

using KnownSizes = std::vector<std::optional<int64_t>>;

ir::Graph read_graph(const std::string& path) {
  const detail::InputFile file(path, {});
  if (static_cast<size_t>(file.size()) > ir::kMaxTextBytes) {
    file.fail("a graph's text has at most {} bytes, not {}", ir::kMaxTextBytes, file.size());
  }
  return ir::parse_graph(file.read(0, file.size()), path);
}

template <class Named>
int position_of(const std::string& name, const std::vector<Named>& items, std::string_view what) {
  const auto found = std::ranges::find(items, name, &Named::name);
  if (found != items.end()) return static_cast<int>(found - items.begin());
  std::string known;
  for (const Named& item : items) known += (known.empty() ? "" : ", ") + item.name;
  ir::fail({}, "the graph has no {} `{}`; it has {}", what, name, items.empty() ? "none" : known);
}

/// Solves `size == value` if one symbol in it is unknown, and it is a multiple of that plus a constant.
bool solve(const ir::Expr& size, int64_t value, KnownSizes& known) {
  const ir::Expr rest =
      ir::substitute(size, [&](const ir::Atom& leaf) -> std::optional<ir::Expr> { return known[leaf.id]; });
  if (rest.monomials().size() != 1) return false;
  const auto& [coefficient, factors] = rest.monomials().front();
  if (factors.size() != 1 || factors.front()->kind != ir::Atom::Kind::Symbol) return false;
  const std::optional<ir::Expr> solution = ir::divide_exactly(value - ir::Expr(rest.constant()), coefficient);
  if (!solution || solution->constant() < 0) return false;
  known[factors.front()->id] = solution->constant();
  return true;
}

const ir::TensorType& input_type(const Model& model, int position) {
  return model.graph.type(model.graph.inputs()[position].value);
}

void infer_from_inputs(const Model& model, KnownSizes& known) {
  for (bool progress = true; progress;) {
    progress = false;
    for (const auto& [position, array] : model.given_inputs) {
      const ir::Shape& shape = input_type(model, position).shape;
      if (shape.size() != array.sizes().size()) continue;
      for (size_t axis = 0; axis < shape.size(); ++axis) progress |= solve(shape[axis], array.sizes()[axis], known);
    }
  }
}

using Files = std::map<std::string, std::string>;

Files input_files(const ir::Graph& graph, const ModelOptions& options) {
  Files files = options.input_files;
  for (const auto& [name, value] : graph.inputs()) {
    if (options.input_folder.empty() || files.contains(name)) continue;
    if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      ir::fail({"--inputs"}, "the input {} cannot name a file", detail::quote(name));
    files[name] = fmt::format("{}/{}.npy", options.input_folder, name);
  }
  return files;
}

void check_given_inputs(const Model& model, const Files& files) {
  for (const auto& [position, array] : model.given_inputs) {
    const ir::TensorType& type = input_type(model, position);
    const bool same_kind = type.dtype == array.type().dtype && type.rank() == array.type().rank();
    if (same_kind && ir::evaluate(type.shape, model.symbols) == array.sizes()) continue;

    const bool depends_on_symbols = same_kind && !std::ranges::all_of(type.shape, &ir::Expr::is_constant);
    ir::fail({}, "input {}: the graph takes {}{}, but {} holds {}", array.name(),
             to_string(type, model.graph.symbol_names()),
             depends_on_symbols ? fmt::format(" with {} (see --size)", describe_symbols(model)) : "",
             files.at(array.name()), array.type());
  }
}

NamedArray allocate(const Model& model, const ir::Port& port) {
  const ir::TensorType& type = model.graph.type(port.value);
  return {port.name, type.dtype, ir::evaluate(type.shape, model.symbols)};
}

}  // namespace

Model load_model(const ModelOptions& options) {
  Model model{.graph = read_graph(options.path),
              .tuning_file = options.tuning_file,
              .target = options.target,
              .tf32 = options.tf32};
  KnownSizes known(model.graph.symbols.size());
  for (const auto& [name, value] : options.sizes) known[position_of(name, model.graph.symbols, "symbol")] = value;
  const Files files = input_files(model.graph, options);
  for (const auto& [name, path] : files) {
    const int position = position_of(name, model.graph.inputs(), "input");
    model.given_inputs.emplace(position, NamedArray::from_npy(name, path, input_type(model, position).dtype));
  }

  infer_from_inputs(model, known);
  for (size_t id = 0; id < known.size(); ++id) {
    if (known[id]) model.graph.symbols[id].hint = *known[id];
  }
  model.symbols = model.graph.size_hints();

  check_given_inputs(model, files);
  ir::check_sizes(model.graph, model.symbols);
  return model;
}

std::vector<NamedArray> take_inputs(Model& model, uint64_t seed) {
  std::vector<NamedArray> inputs;
  for (int position = 0; position < std::ssize(model.graph.inputs()); ++position) {
    if (auto given = model.given_inputs.extract(position)) {
      inputs.push_back(std::move(given.mapped()));
    } else {
      inputs.push_back(allocate(model, model.graph.inputs()[position]));
      inputs.back().fill_randomly(ir::mix(ir::mix(0, seed), position));
    }
  }
  return inputs;
}

std::vector<NamedArray> allocate_outputs(const Model& model) {
  std::vector<NamedArray> outputs;
  for (const ir::Port& port : model.graph.outputs) outputs.push_back(allocate(model, port));
  return outputs;
}

std::string describe_symbols(const Model& model) {
  std::string text;
  for (size_t id = 0; id < model.symbols.size(); ++id) {
    text += fmt::format("{}{} = {}", id > 0 ? ", " : "", model.graph.symbols[id].name, model.symbols[id]);
  }
  return text;
}

}  // namespace hagane::command
