#include "frontend/export/c_header.h"

#include <algorithm>
#include <set>

namespace hagane::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_letter(char c) { return is_lower(c) || (c >= 'A' && c <= 'Z'); }

std::string upper(std::string text) {
  std::ranges::transform(text, text.begin(), [](char c) { return is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c; });
  return text;
}

std::string_view c_type(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "bool";
    case DType::UInt8: return "uint8_t";
    case DType::Int8: return "int8_t";
    case DType::Int16: return "int16_t";
    case DType::Int32: return "int32_t";
    case DType::Int64: return "int64_t";
    case DType::Float32: return "float";
    case DType::Float64: return "double";
    default: return "uint16_t";  // the bits of a 16-bit float
  }
}

/// Nothing of the model's own text gets into the header but through `c_identifier`.
class HeaderWriter {
 public:
  HeaderWriter(const StaticProgram& program, std::string name) : program_(program), name_(std::move(name)) {}

  std::string write(std::string_view destination) && {
    const ir::Graph& graph = program_.graph;
    for (const ir::Symbol& symbol : graph.symbols) sizes_.push_back(add_parameter("int64_t", "size_", symbol.name));
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    for (int input = 0; input < program_.arguments(); ++input)
      inputs.push_back(add_tensor("in_", graph.inputs()[input], program_.is_updated(input)));
    for (const ir::Port& port : graph.outputs) outputs.push_back(add_tensor("out_", port, true));
    for (const ir::Constraint& constraint : program_.constraints)
      comments_ += fmt::format("//   {}\n", to_string(constraint, sizes_));

    return fmt::format(R"(// Written by `hagane export`, for {destination}.
#ifndef HAGANE_MODEL_{upper}_H
#define HAGANE_MODEL_{upper}_H

#include "hagane_runtime.h"

#ifdef __cplusplus
extern "C" {{
#endif

// For hagane_open, with the path of {name}.weights.
extern const HaganeModel {name}_model;

// The number of elements in each tensor of a fixed size.
{counts}
// Tensors are dense and row-major, and one that is written overlaps no other.
{comments}static inline HaganeStatus {name}_run(
    HaganeSession* session{parameters}) {{
  const int64_t sizes[] = {{{sizes}}};
  const void* const inputs[] = {{{inputs}}};
  void* const outputs[] = {{{outputs}}};
  return hagane_run(session, sizes, inputs, outputs);
}}

#ifdef __cplusplus
}}
#endif

#endif
)",
                       fmt::arg("destination", destination), fmt::arg("upper", upper(name_)), fmt::arg("name", name_),
                       fmt::arg("counts", counts_), fmt::arg("comments", comments_),
                       fmt::arg("parameters", parameters_), fmt::arg("sizes", listed(sizes_)),
                       fmt::arg("inputs", listed(inputs)), fmt::arg("outputs", listed(outputs)));
  }

 private:
  /// C has no empty arrays.
  static std::string listed(const std::vector<std::string>& names) {
    std::string list;
    for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
    return list.empty() ? "0" : list;
  }

  std::string add_parameter(std::string_view type, std::string_view prefix, std::string_view given) {
    const std::string plain = c_identifier(fmt::format("{}{}", prefix, given));
    std::string name = plain;
    for (int number = 2; !taken_.insert(upper(name)).second; ++number) name = fmt::format("{}_{}", plain, number);
    parameters_ += fmt::format(",\n    {} {}", type, name);
    return name;
  }

  std::string add_tensor(std::string_view prefix, const ir::Port& port, bool is_written) {
    const ir::TensorType& type = program_.graph.type(port.value);
    std::string name =
        add_parameter(fmt::format("{}{}*", is_written ? "" : "const ", c_type(type.dtype)), prefix, port.name);
    comments_ += fmt::format("//   {} : {}\n", name, to_string(type, sizes_));
    if (const ir::Expr count = element_count(type.shape); count.is_constant())
      counts_ += fmt::format("#define {}_{}_COUNT {}\n", upper(name_), upper(name), count);
    return name;
  }

  const StaticProgram& program_;
  const std::string name_;
  std::set<std::string> taken_ = {"SIZE_T"};
  std::vector<std::string> sizes_;
  std::string parameters_;
  std::string counts_;
  std::string comments_;
};

}  // namespace

std::string c_identifier(std::string_view text) {
  std::string name(text);
  std::ranges::replace_if(name, [](char c) { return !is_letter(c) && !is_digit(c); }, '_');
  return !name.empty() && is_letter(name[0]) ? name : "model_" + name;
}

std::string c_header(const StaticProgram& program, const std::string& name, std::string_view destination) {
  return HeaderWriter(program, name).write(destination);
}

}  // namespace hagane::detail
