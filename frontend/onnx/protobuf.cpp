// Between a Document and ONNX's protobuf schema. The schema may be older than the file: element types are plain
// numbers in it, and the one newer field that matters is found by its number.

#include "frontend/onnx/format.h"

#ifdef HAGANE_ONNX_SCHEMA

#include <google/protobuf/io/coded_stream.h>
#include <onnx.pb.h>

#include <climits>
#include <cstring>

#include "frontend/onnx/survey.h"

namespace hagane::onnx {
namespace {

namespace proto = ::onnx;
using detail::InputFile;
using detail::quote;
using Kind = Attribute::Kind;

constexpr uint64_t kFunctionDefaultsField = 11;

proto::ModelProto parse(const InputFile& file) {
  if (file.size() > INT_MAX) file.fail("an ONNX file has less than 2 GiB, not {} bytes", file.size());
  const std::string bytes = file.read(0, file.size());
  survey(bytes, file);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(3 * kDeepestNesting + 8);  // a graph, its node, that one's attribute, and so on
  proto::ModelProto model;
  if (!model.ParseFromCodedStream(&stream) || !stream.ConsumedEntireMessage())
    file.fail("the file is corrupt, or is no ONNX model");
  if (!model.has_graph()) file.fail("the file has no graph: it is truncated, or is no ONNX model");
  return model;
}

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(const std::string& domain, const std::string& name) {
  return is_default_domain(domain) ? name : domain + "." + name;
}

/// The low `width` bytes of each number.
template <class Numbers>
std::string bytes_of(const Numbers& numbers, size_t width) {
  std::string bytes(numbers.size() * width, '\0');
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(&bytes[i * width], &numbers[i], width);
  return bytes;
}

/// Takes the bytes of tensors out of the messages that it reads.
class Reader {
 public:
  explicit Reader(const InputFile& file) : file_(file) {}

  Document read(proto::ModelProto& model) const {
    if (model.ir_version() > kNewestFormat)
      file_.fail("the file is too new: its IR version is {}, and {} is the last known", model.ir_version(),
                 kNewestFormat);
    if (model.opset_import().empty()) file_.fail("the file names no opset: it may be truncated");
    Document document = {model.ir_version(), opset_of(model), read(*model.mutable_graph())};
    for (proto::FunctionProto& function : *model.mutable_functions()) {
      const std::string name = qualified(function.domain(), function.name());
      if (!document.functions.emplace(name, read(function)).second)
        file_.fail("overloads of the function {} are not supported", quote(name));
    }
    return document;
  }

 private:
  template <class Message>
  int64_t opset_of(const Message& message) const {
    for (const proto::OperatorSetIdProto& opset : message.opset_import()) {
      if (!is_default_domain(opset.domain())) continue;
      if (opset.version() > kNewestOpset)
        file_.fail("the file is too new: its opset is {}, and {} is the last known", opset.version(), kNewestOpset);
      if (opset.version() < kOldestOpset)
        file_.fail("opset {} is not supported: convert the model to {} or later", opset.version(), kOldestOpset);
      return opset.version();
    }
    return 0;
  }

  static Constant read(proto::TensorProto& tensor) {
    Constant constant = {tensor.data_type(), {tensor.dims().begin(), tensor.dims().end()}};
    const std::optional<DType> dtype = find_dtype(constant.type);
    if (tensor.data_location() == proto::TensorProto::EXTERNAL) {
      constant.external["location"];
      for (const auto& entry : tensor.external_data()) constant.external[entry.key()] = entry.value();
    } else if (tensor.has_raw_data()) {
      constant.bytes = std::move(*tensor.mutable_raw_data());
    } else if (dtype) {
      constant.bytes = dtype == DType::Float32   ? bytes_of(tensor.float_data(), 4)
                       : dtype == DType::Float64 ? bytes_of(tensor.double_data(), 8)
                       : dtype == DType::Int64   ? bytes_of(tensor.int64_data(), 8)
                                                 : bytes_of(tensor.int32_data(), element_size(*dtype));
    }
    return constant;
  }

  Attribute read(proto::AttributeProto& from) const {
    const int type = from.type();
    Attribute to = {.name = from.name(),
                    .kind = type <= proto::AttributeProto::STRINGS ? static_cast<Kind>(type) : Kind::Other,
                    .integers = {from.ints().begin(), from.ints().end()},
                    .reals = {from.floats().begin(), from.floats().end()},
                    .texts = {from.strings().begin(), from.strings().end()},
                    .reference = from.ref_attr_name()};
    if (!to.reference.empty()) return to;
    if (to.kind == Kind::Integer) to.integers = {from.i()};
    if (to.kind == Kind::Real) to.reals = {from.f()};
    if (to.kind == Kind::Text) to.texts = {from.s()};
    if (to.kind == Kind::Tensor) to.constant = std::make_shared<Constant>(read(*from.mutable_t()));
    if (to.kind == Kind::Graph) to.graph = std::make_shared<Graph>(read(*from.mutable_g()));
    return to;
  }

  template <class Message>
  std::vector<Node> nodes_of(Message& message) const {
    std::vector<Node> nodes;
    for (proto::NodeProto& from : *message.mutable_node()) {
      Node node = {qualified(from.domain(), from.op_type()),
                   from.name(),
                   {from.input().begin(), from.input().end()},
                   {from.output().begin(), from.output().end()}};
      for (proto::AttributeProto& attribute : *from.mutable_attribute()) node.attributes.push_back(read(attribute));
      node.position = static_cast<int>(nodes.size()) + 1;
      nodes.push_back(std::move(node));
    }
    return nodes;
  }

  static Port read(const proto::ValueInfoProto& value) {
    const proto::TypeProto& type = value.type();
    Port port = {.name = value.name(), .type = type.tensor_type().elem_type()};
    if (type.has_sequence_type()) port.container = "sequence";
    if (type.has_map_type()) port.container = "map";
    if (type.has_optional_type()) port.container = "optional";
    if (type.has_sparse_tensor_type()) port.container = "sparse tensor";
    if (!type.tensor_type().has_shape()) return port;
    port.shape.emplace();
    for (const auto& size : type.tensor_type().shape().dim()) {
      const bool is_fixed = size.has_dim_value() && size.dim_value() >= 0;
      // Converters write these for sizes that they do not know, which need not be equal.
      const bool is_named = size.dim_param() != "?" && size.dim_param() != "None" && size.dim_param() != "-1";
      port.shape->push_back(
          {is_fixed ? std::optional(size.dim_value()) : std::nullopt, is_named ? size.dim_param() : ""});
    }
    return port;
  }

  Graph read(proto::GraphProto& from) const {
    Graph graph = {.nodes = nodes_of(from), .has_sparse_initializers = !from.sparse_initializer().empty()};
    for (proto::TensorProto& tensor : *from.mutable_initializer()) {
      if (!graph.initializers.emplace(tensor.name(), read(tensor)).second)
        file_.fail("the value {} is defined twice", quote(tensor.name()));
    }
    for (const proto::ValueInfoProto& input : from.input()) {
      if (!graph.initializers.contains(input.name())) graph.inputs.push_back(read(input));
    }
    for (const proto::ValueInfoProto& output : from.output()) graph.outputs.push_back(read(output));
    return graph;
  }

  Function read(proto::FunctionProto& from) const {
    Function function = {.opset = opset_of(from)};
    for_each_part(from.SerializeAsString(), [&](uint64_t number, std::string_view field) {
      if (number != kFunctionDefaultsField) return;
      proto::AttributeProto attribute;
      if (!attribute.ParseFromString(std::string(field))) file_.fail("the function {} is corrupt", quote(from.name()));
      function.defaults.push_back(read(attribute));
    });
    function.body.nodes = nodes_of(from);
    for (const std::string& name : from.input()) function.body.inputs.push_back({name});
    for (const std::string& name : from.output()) function.body.outputs.push_back({name});
    return function;
  }

  const InputFile& file_;
};

void fill(proto::GraphProto& to, Graph& from);

void fill(proto::TensorProto& to, Constant& from) {
  to.set_data_type(static_cast<int32_t>(from.type));
  to.mutable_dims()->Add(from.sizes.begin(), from.sizes.end());
  if (from.external.empty()) return to.set_raw_data(std::move(from.bytes));
  to.set_data_location(proto::TensorProto::EXTERNAL);
  for (const auto& [key, value] : from.external) {
    proto::StringStringEntryProto& entry = *to.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

void fill(proto::AttributeProto& to, const Attribute& from) {
  to.set_name(from.name);
  to.set_type(static_cast<proto::AttributeProto::AttributeType>(from.kind));
  switch (from.kind) {
    case Kind::Integer: return to.set_i(from.integers.front());
    case Kind::Real: return to.set_f(static_cast<float>(from.reals.front()));
    case Kind::Text: return to.set_s(from.texts.front());
    case Kind::Integers: return to.mutable_ints()->Add(from.integers.begin(), from.integers.end());
    case Kind::Tensor: return fill(*to.mutable_t(), *from.constant);
    case Kind::Graph: return fill(*to.mutable_g(), *from.graph);
    default: ir::internal_error("an attribute of this kind is never written");
  }
}

void fill(proto::ValueInfoProto& to, const Port& from) {
  to.set_name(from.name);
  proto::TypeProto::Tensor& type = *to.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(from.type));
  if (!from.shape) return;
  proto::TensorShapeProto& shape = *type.mutable_shape();
  for (const auto& [size, name] : *from.shape) {
    proto::TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if (size) dimension.set_dim_value(*size);
    if (!name.empty()) dimension.set_dim_param(name);
  }
}

void fill(proto::GraphProto& to, Graph& from) {
  to.set_name("graph");
  for (const Port& port : from.inputs) fill(*to.add_input(), port);
  for (const Port& port : from.outputs) fill(*to.add_output(), port);
  for (auto& [name, constant] : from.initializers) {
    proto::TensorProto& tensor = *to.add_initializer();
    tensor.set_name(name);
    fill(tensor, constant);
  }
  for (const Node& node : from.nodes) {
    proto::NodeProto& message = *to.add_node();
    message.set_op_type(node.op);
    if (!node.name.empty()) message.set_name(node.name);
    for (const std::string& name : node.inputs) message.add_input(name);
    for (const std::string& name : node.outputs) message.add_output(name);
    for (const Attribute& attribute : node.attributes) fill(*message.add_attribute(), attribute);
  }
}

}  // namespace

Document read_document(const InputFile& file) {
  proto::ModelProto model = parse(file);
  return Reader(file).read(model);
}

void write_document(Document document, detail::OutputFile& file) {
  proto::ModelProto model;
  model.set_ir_version(document.format);
  model.set_producer_name("hagane");
  model.add_opset_import()->set_version(document.opset);
  fill(*model.mutable_graph(), document.graph);
  if (model.ByteSizeLong() > INT_MAX) file.fail("the model needs more than the 2 GiB that an ONNX file can have");
  file.write(model.SerializeAsString());
}

}  // namespace hagane::onnx

#else

namespace hagane::onnx {

constexpr std::string_view kAbsent = "this build of Hagane has no ONNX: it needs protobuf and ONNX's schema";

Document read_document(const detail::InputFile& file) { file.fail("{}", kAbsent); }

void write_document(Document /*document*/, detail::OutputFile& file) { file.fail("{}", kAbsent); }

}  // namespace hagane::onnx

#endif
