// What an ONNX file holds, as plain structures. Only protobuf.cpp sees the schema's own classes.
#pragma once

#include <hagane/onnx.h>

#include <unordered_map>

#include "frontend/files/file.h"

namespace hagane::onnx {

inline constexpr int kOldestOpset = 7;
inline constexpr int kNewestOpset = 29;
inline constexpr int kNewestFormat = 14;
/// Of graphs within graphs, and of functions that call functions.
inline constexpr int kDeepestNesting = 32;
/// With functions inlined and loops unrolled.
inline constexpr int64_t kMostNodes = 200000;

/// A TensorProto.DataType.
using ElementType = int64_t;

std::optional<DType> find_dtype(ElementType type);
ElementType element_type(DType dtype);
/// "float8e5m2"
std::string element_type_name(ElementType type);

struct Constant {
  ElementType type = 0;
  std::vector<int64_t> sizes;
  std::string bytes;
  std::map<std::string, std::string> external;  // where the bytes are, if not in the model's file
  /// `load` moves the bytes here, unless they are few enough to become part of the graph.
  Tensor tensor;
};

struct Graph;

struct Attribute {
  /// As in AttributeProto.
  enum class Kind : uint8_t { Other, Real, Integer, Text, Tensor, Graph, Reals, Integers, Texts };

  std::string name;
  Kind kind = Kind::Other;
  // A single number or text is a list of one.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  std::shared_ptr<Constant> constant;
  std::shared_ptr<Graph> graph;
  std::string reference;  // within a function, the attribute of the call that it stands for
};

struct Node {
  std::string op;  // with "domain." in front, outside the default domain
  std::string name;
  std::vector<std::string> inputs;  // an empty name stands for one that is left out
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  int position = 0;                    // in its graph in the file, from 1
  std::vector<std::string> last_uses;  // the values that no later node reads
};

struct Port {
  std::string name;
  std::string_view container;  // "sequence", "map" or the like, if it is no tensor
  ElementType type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Node> nodes;
  std::map<std::string, Constant> initializers;
  bool has_sparse_initializers = false;
};

struct Function {
  Graph body;
  std::vector<Attribute> defaults;
  int64_t opset = 0;  // 0 if it names none
};

struct Document {
  int64_t format = 0;
  int64_t opset = 0;
  Graph graph;
  std::unordered_map<std::string, Function> functions;  // as `Node::op` names them
};

/// Refuses a file that is truncated, corrupt, past a limit or too new.
Document read_document(const detail::InputFile& file);
void write_document(Document document, detail::OutputFile& file);

}  // namespace hagane::onnx
