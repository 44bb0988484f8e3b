#pragma once

#include <set>

#include "frontend/onnx/format.h"
#include "ir/literal.h"
#include "ir/type.h"

namespace hagane::onnx {

using Names = std::vector<std::string>;
using Settings = std::vector<Attribute>;

Attribute integer_attribute(std::string name, int64_t value);
Attribute real_attribute(std::string name, double value);
Attribute text_attribute(std::string name, std::string value);
Attribute list_attribute(std::string name, std::vector<int64_t> values);
Attribute graph_attribute(std::string name, Graph graph);

/// What the graphs of one model share.
struct Target {
  int opset;
  std::set<std::string> names;
  Names symbols;  // the value of each, as i64[1]
  std::set<std::string> unsupported;

  /// `wanted`, or something like it if that is taken.
  std::string new_name(const std::string& wanted);
};

/// Appends nodes to an ONNX graph. Values are their names.
class Builder {
 public:
  explicit Builder(Target& target) : target_(target) {}

  Names emit_several(std::string_view op, Names inputs, Settings settings, size_t outputs);
  std::string emit(std::string_view op, Names inputs, Settings settings = {});

  std::string scalar(const ir::Literal& value);
  /// An i64 vector.
  std::string sizes(const ir::Shape& shape);
  std::string integers(const ir::Axes& values) { return sizes({values.begin(), values.end()}); }
  std::string size_as_scalar(const ir::Expr& size);
  std::string reshape(const std::string& x, const ir::Shape& shape);

  /// Gives the graph, without what its outputs do not need.
  Graph finish() &&;

  Graph graph;

 private:
  std::string constant(DType dtype, std::vector<int64_t> sizes, std::string bytes);
  std::string atom(const ir::Atom& atom);
  std::string polynomial(const ir::Expr& size);

  Target& target_;
  std::map<std::string, std::string> known_;  // constants and sizes, by what they are
};

}  // namespace hagane::onnx
