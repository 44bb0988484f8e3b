#include <fmt/ranges.h>
#include <hagane/onnx.h>

#include <array>

#include "frontend/dispatch.h"
#include "frontend/export/static_program.h"
#include "frontend/onnx/export/translate.h"

namespace hagane::onnx {
namespace {

using detail::fail;
using detail::quote;
using detail::StaticProgram;

constexpr int kOldestWrittenOpset = 17;
/// That leaves the graph 64 MiB of what protobuf allows.
constexpr int64_t kMostInlineBytes = (int64_t{1} << 31) - (1 << 26);
/// Shape inference reads small tensors, but no external ones.
constexpr size_t kLeastExternalBytes = 1024;
constexpr int64_t kExternalAlignment = 4096;

/// The oldest IR version that has the opset.
int64_t format_for(int opset) {
  return opset <= 18 ? 8 : opset <= 20 ? 9 : opset <= 22 ? 10 : opset <= 24 ? opset - 12 : opset <= 27 ? 13 : 14;
}

Port port_for(const ir::Graph& graph, const ir::Port& port) {
  const ir::TensorType& type = graph.type(port.value);
  std::vector<Dimension> shape;
  for (const ir::Expr& size : type.shape)
    shape.push_back(size.is_constant() ? Dimension{size.constant()}
                                       : Dimension{{}, to_string(size, graph.symbol_names())});
  return {port.name, {}, element_type(type.dtype), shape};
}

/// Reads it off an input, one of whose sizes is a multiple of it plus a constant.
std::string symbol_value(const StaticProgram& program, int symbol, Builder& builder) {
  for (int input = 0; input < program.arguments(); ++input) {
    const ir::Shape& shape = program.input_type(input).shape;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const int64_t offset = shape[axis].constant();
      const std::optional<ir::Expr> factor = ir::divide_exactly(shape[axis] - offset, ir::Expr::symbol(symbol));
      if (!factor || !factor->is_constant() || *factor == 0) continue;
      std::string value = builder.emit("Shape", {program.graph.inputs()[input].name},
                                       {integer_attribute("start", axis), integer_attribute("end", axis + 1)});
      if (offset != 0) value = builder.emit("Sub", {value, builder.integers({offset})});
      return *factor == 1 ? value : builder.emit("Div", {value, builder.sizes({*factor})});
    }
  }
  fail("the size {} does not follow from those of the inputs", quote(program.graph.symbols[symbol].name));
}

/// A zero that cannot be computed unless the constraints hold, or nothing if there are none. ONNX has no assertions.
std::string checked_zero(const StaticProgram& program, Builder& builder) {
  using Relation = ir::Constraint::Relation;
  std::string total;
  for (const ir::Constraint& constraint : program.constraints) {
    const Names sides = {builder.size_as_scalar(constraint.left), builder.size_as_scalar(constraint.right)};
    std::string is_broken = builder.emit(constraint.relation == Relation::LessOrEqual ? "Greater" : "Equal", sides);
    if (constraint.relation == Relation::Equal) is_broken = builder.emit("Not", {is_broken});
    const std::string index = builder.emit("Cast", {is_broken}, {integer_attribute("to", element_type(DType::Int64))});
    const std::string zero = builder.emit("Gather", {builder.integers({0}), index});
    builder.graph.nodes.back().name = "needs " + to_string(constraint, program.graph.symbol_names());
    total = total.empty() ? zero : builder.emit("Add", {total, zero});
  }
  return total;
}

void add_output(const ir::Graph& graph, const ir::Port& output, std::string value, const std::string& zero,
                Builder& builder) {
  builder.graph.outputs.push_back(port_for(graph, output));
  if (value == output.name) return;
  if (std::ranges::count(builder.graph.inputs, output.name, &Port::name) > 0)
    fail("an input and a different output are both named {}", quote(output.name));
  if (!zero.empty()) {
    const std::string shape = builder.emit("Add", {builder.emit("Shape", {value}), zero});
    value = builder.emit("Reshape", {value, shape}, {integer_attribute("allowzero", 1)});
  }
  builder.graph.nodes.push_back({.op = "Identity", .inputs = {value}, .outputs = {output.name}});
}

void store_weights(const StaticProgram& program, const Names& inputs, Graph& graph, const std::string& path,
                   std::optional<detail::OutputFile>& data) {
  int64_t total = 0;
  for (int input = program.arguments(); input < std::ssize(inputs); ++input) total += std::ssize(program.weight(input));
  if (total > kMostInlineBytes) data.emplace(path + ".data", detail::current_origin());
  int64_t offset = 0;
  for (int input = program.arguments(); input < std::ssize(inputs); ++input) {
    const auto found = graph.initializers.find(inputs[input]);
    if (found == graph.initializers.end()) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(program.weight(input).data()),
                                 program.weight(input).size());
    if (!data || bytes.size() < kLeastExternalBytes) {
      found->second.bytes = bytes;
      continue;
    }
    found->second.external = {{"location", path.substr(path.rfind('/') + 1) + ".data"},
                              {"offset", std::to_string(offset)},
                              {"length", std::to_string(bytes.size())}};
    const std::string padding(-bytes.size() % kExternalAlignment, '\0');
    data->write(bytes);
    data->write(padding);
    offset += std::ssize(bytes) + std::ssize(padding);
  }
}

}  // namespace

void save(const ExportedProgram& program, const std::string& path, int opset, Location where) {
  const detail::OpScope scope("onnx::save", where);
  if (opset < kOldestWrittenOpset || opset > kNewestOpset)
    fail("the opset must be from {} to {}, not {}", kOldestWrittenOpset, kNewestOpset, opset);
  const StaticProgram& contents = detail::contents_of(program);
  const ir::Graph& graph = contents.graph;
  for (const ir::Update& update : graph.updates) {
    fail("state is not supported, but the program writes to {}; is the model in eval mode?",
         quote(graph.inputs()[update.input].name));
  }

  Target target = {opset};
  Builder builder(target);
  Names inputs;
  for (const ir::Port& input : std::span(graph.inputs()).first(contents.arguments()))
    inputs.push_back(builder.graph.inputs.emplace_back(port_for(graph, input)).name);
  target.names.insert(inputs.begin(), inputs.end());
  for (const ir::Port& output : graph.outputs) target.names.insert(output.name);
  for (const ir::Port& weight : std::span(graph.inputs()).subspan(contents.arguments())) {
    const ir::TensorType& type = graph.type(weight.value);
    inputs.push_back(target.new_name(weight.name));
    builder.graph.initializers[inputs.back()] = {element_type(type.dtype), ir::evaluate(type.shape, {})};
  }
  for (int symbol = 0; symbol < std::ssize(graph.symbols); ++symbol)
    target.symbols.push_back(symbol_value(contents, symbol, builder));

  const Names results = translate(graph, inputs, builder, target);
  if (!target.unsupported.empty()) fail("not supported at opset {}: {}", opset, fmt::join(target.unsupported, ", "));
  const std::string zero = checked_zero(contents, builder);
  for (size_t i = 0; i < results.size(); ++i) add_output(graph, graph.outputs[i], results[i], zero, builder);

  Document document = {format_for(opset), opset, std::move(builder).finish()};
  std::optional<detail::OutputFile> data;
  store_weights(contents, inputs, document.graph, path, data);
  detail::OutputFile file(path, detail::current_origin());
  write_document(std::move(document), file);
  if (!data) return file.commit();
  detail::OutputFile::commit_all(std::array{&*data, &file});
}

}  // namespace hagane::onnx
