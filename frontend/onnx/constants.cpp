#include "frontend/onnx/constants.h"

#include <charconv>
#include <cstring>
#include <filesystem>

#include "frontend/onnx/operation.h"

namespace hagane::onnx {
namespace {

namespace fs = std::filesystem;

/// Enough for the pads of a tensor of any rank.
constexpr int64_t kLongestInlineList = 2 * ir::kMaxRank;
/// Tied weights may share their external bytes, but a short file must not fill the memory that way.
constexpr int64_t kMostRereadings = 8;

/// By the path of the external file.
using BytesRead = std::map<std::string, int64_t>;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

/// Where the model is itself a link, as in the caches of model hubs, the folder of its target counts too.
std::string confined_path(const std::string& location, const File& file, const fs::path& model) {
  const auto refuse = [&] { file.fail("the external data {} is not in the model's folder", quote(location)); };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos)
    refuse();
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model, error).parent_path(), error);
  const fs::path target = fs::canonical(folder / relative, error);
  if (error) file.fail("cannot open the external data {}: {}", quote(location), error.message());
  if (!lies_in(target, folder) && !lies_in(target, fs::canonical(model, error).parent_path())) refuse();
  return target.string();
}

int64_t external_number(const Constant& constant, const std::string& key, int64_t absent, const File& file) {
  const auto found = constant.external.find(key);
  if (found == constant.external.end()) return absent;
  const std::string& text = found->second;
  int64_t number = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size() || number < 0)
    file.fail("the {} of external data cannot be {}", key, quote(text));
  return number;
}

bool is_uniform(std::string_view bytes, size_t width) {
  return bytes.empty() || bytes.substr(width) == bytes.substr(0, bytes.size() - width);
}

void load_constant(Constant& constant, const std::string& name, const File& file, const std::string& path,
                   BytesRead& bytes_read) {
  const DType dtype = *find_dtype(constant.type);
  int64_t bytes = element_size(dtype);
  for (const int64_t size : constant.sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes) || constant.sizes.size() > ir::kMaxRank)
      file.fail("the tensor {} is corrupt: its sizes are negative, too large or too many", quote(name));
  }
  const bool is_external = !constant.external.empty();
  const int64_t given = is_external ? external_number(constant, "length", bytes, file) : std::ssize(constant.bytes);
  if (given != bytes) file.fail("the tensor {} is corrupt: it has {} bytes, but needs {}", quote(name), given, bytes);
  if (is_external) {
    const std::string location = confined_path(constant.external.at("location"), file, path);
    const InputFile data(location, current_origin());
    const int64_t offset = external_number(constant, "offset", 0, file);
    if (offset > data.size()) data.fail("the file is truncated: it ends before byte {}", offset);
    constant.bytes = data.read(offset, bytes);
    bytes_read[location] += bytes;
    if (bytes_read[location] / kMostRereadings > data.size())
      data.fail("the model's tensors take more than {} times the size of this file", kMostRereadings);
  }
  if (dtype == DType::Bool) {
    for (char& byte : constant.bytes) byte = byte != 0 ? 1 : 0;
  }

  const bool is_short = bytes <= kLongestInlineList * element_size(dtype);
  if (bytes == 0 || constant.sizes.empty()) return;
  if (!is_floating_point(dtype) && (is_short || is_uniform(constant.bytes, element_size(dtype)))) return;
  const std::string elements = std::move(constant.bytes);
  constant.tensor = tensor_from_bytes(dtype, constant.sizes, [&](std::span<std::byte> memory) {
    std::memcpy(memory.data(), elements.data(), memory.size());
  });
}

void visit_constants(Graph& graph, const ConstantVisitor& visit) {
  for (auto& [name, constant] : graph.initializers) visit(constant, name, true);
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.constant) visit(*attribute.constant, node.outputs.front(), false);
      if (attribute.graph) visit_constants(*attribute.graph, visit);
    }
  }
}

void visit_constants(Document& document, const ConstantVisitor& visit) {
  visit_constants(document.graph, visit);
  for (auto& [name, function] : document.functions) {
    visit_constants(function.body, visit);
    for (const Attribute& attribute : function.defaults) {
      if (attribute.constant) visit(*attribute.constant, attribute.name, false);
    }
  }
}

}  // namespace

void load_constants(Document& document, const File& file, const std::string& path, const ConstantVisitor& visit) {
  BytesRead bytes_read;
  visit_constants(document, [&](Constant& constant, const std::string& name, bool is_initializer) {
    load_constant(constant, name, file, path, bytes_read);
    visit(constant, name, is_initializer);
  });
}

Tensor tensor_of(const Constant& constant) {
  if (constant.tensor.defined()) return constant.tensor;
  const DType dtype = *find_dtype(constant.type);
  const size_t width = element_size(dtype);
  const ir::Shape shape = to_shape(constant.sizes);
  if (constant.bytes.empty()) return filled({dtype, 0}, shape);
  if (is_uniform(constant.bytes, width)) return filled(ir::Literal::load(dtype, constant.bytes.data()), shape);
  Tensors elements;
  for (size_t at = 0; at < constant.bytes.size(); at += width)
    elements.push_back(filled(ir::Literal::load(dtype, &constant.bytes[at]), {1}));
  return reshaped(concatenated(elements, 0), shape);
}

}  // namespace hagane::onnx
