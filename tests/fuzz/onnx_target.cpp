#include "tests/fuzz/onnx_target.h"

#include <hagane/export.h>
#include <hagane/hagane.h>

#include <utility>

#include "frontend/export/static_program.h"
#include "frontend/onnx/constants.h"
#include "frontend/onnx/prepare.h"
#include "frontend/onnx/scope.h"
#include "frontend/onnx/survey.h"
#include "ir/verifier.h"
#include "tests/support/temporary_folder.h"

namespace hagane::testing {
namespace {

/// At the real limit, each loop without an end would take seconds.
constexpr int64_t kMostNodes = 500;

onnx::Document load_document(const std::string& path) {
  const detail::OpScope scope("load", Location());
  const detail::InputFile file(path, {});
  onnx::Document document = onnx::read_document(file);
  arrange(document, file);
  require_support(document, file);
  values_that_decide_sizes(document);
  load_constants(document, file, path, [](const onnx::Constant&, const std::string&, bool) {});
  return document;
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

size_t varint_length(std::string_view bytes) {
  return std::ranges::find_if(bytes, [](uint8_t byte) { return byte < 0x80; }) - bytes.begin() + 1;
}

struct Field {
  std::string tag;
  std::string value;

  int encoding() const { return tag[0] & 7; }
  std::string bytes() const { return tag + (encoding() == 2 ? varint(value.size()) : "") + value; }
};

/// None unless it is a message.
std::vector<Field> fields_of(std::string_view message) {
  std::vector<std::string_view> parts;
  if (onnx::for_each_part(message, [&](uint64_t, std::string_view part) { parts.push_back(part); }) !=
      onnx::Ending::Whole)
    return {};
  const auto take = [&](size_t count) { return std::string(std::exchange(message, message.substr(count)), 0, count); };
  std::vector<Field> fields;
  for (auto part = parts.begin(); !message.empty();) {
    Field& field = fields.emplace_back(Field{take(varint_length(message))});
    field.value = take(field.encoding() == 1 ? 8 : field.encoding() == 5 ? 4 : varint_length(message));
    if (field.encoding() == 2) field.value = take(part++->size());
  }
  return fields;
}

int64_t some_integer(std::minstd_rand& random) {
  if (random() % 4 != 0) return static_cast<int64_t>(random() % 16) - 3;
  const uint64_t edge = (uint64_t{1} << random() % 64) - random() % 2;
  return static_cast<int64_t>(random() % 4 == 0 ? -edge : edge);
}

void mutate_field(Field& field, std::minstd_rand& random, MutateBytes mutate_bytes) {
  std::string& value = field.value;
  const size_t size = value.size();
  if (field.encoding() == 0) {
    value = varint(some_integer(random));
  } else if (field.encoding() == 2 && !fields_of(value).empty() && random() % 16 != 0) {
    value = mutate_message(value, random, mutate_bytes);
  } else if (size > 0 && size % 8 == 0 && random() % 2 == 0) {
    ir::Literal(DType::Int64, some_integer(random)).store(&value[random() % (size / 8) * 8]);
  } else {
    value.resize(size + 32);
    const size_t length = mutate_bytes(reinterpret_cast<uint8_t*>(value.data()), size, value.size());
    value.resize(field.encoding() == 2 ? length : size);
  }
}

}  // namespace

void parse_onnx(const std::string& path) {
  // Lazy work is counted across inputs, and past its bound the examples, of whatever size, would be computed.
  synchronize();
  const onnx::Document document = load_document(path);
  std::vector<Tensor> examples;
  std::vector<ExportDim> dynamic_dims;
  for (const onnx::Port& port : document.graph.inputs) {
    std::vector<int64_t> sizes;
    for (const onnx::Dimension& dimension : port.shape.value_or(std::vector<onnx::Dimension>())) {
      if (!dimension.size)
        dynamic_dims.push_back(
            {static_cast<int>(examples.size()), std::ssize(sizes), dimension.name, 0, INT64_MAX, true});
      sizes.push_back(dimension.size.value_or(3));
    }
    examples.push_back(zeros(sizes, *onnx::find_dtype(port.type)));
  }
  const auto run = [&](const std::vector<Tensor>& inputs) {
    return onnx::Scope(document, "model.onnx", {}, kMostNodes).run(document.graph, inputs);
  };
  const ExportedProgram program = export_program(run, examples, dynamic_dims);
  ir::verify(detail::contents_of(program).graph);
}

Seeds onnx_seeds() {
  const TemporaryFolder folder;
  Seeds seeds;
  const auto add = [&](const ExportedProgram& program) {
    try {
      onnx::save(program, folder / "seed", 23);
      seeds.push_back(contents_of(folder / "seed"));
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("has no ONNX") == std::string_view::npos) throw;
    }
  };
  nn::Sequential network(nn::Conv2d(1, 2, 2), nn::ReLU(), nn::Flatten(), nn::Linear(8, 2));
  add(export_program(network, {ones({2, 1, 3, 3})}, {{0, 0}}));
  const auto attend = [](Tensor x) { return scaled_dot_product_attention(x, x, x).flatten(1).slice(0, 1); };
  add(export_program(attend, {ones({3, 2, 3, 2})}, {{0, 0}}));
  const auto choose = [](Tensor x) {
    return cond(x.sum() > 0, [](Tensor it) { return it.exp(); }, [](Tensor it) { return -it; }, {x});
  };
  add(export_program(choose, {ones({3})}, {{0, 0}}));
  const auto repeat = [](Tensor x) {
    return while_loop([](Tensor i, Tensor) { return i < 3; },
                      [](Tensor i, Tensor it) { return std::vector{i + 1, it * 2}; }, {zeros({}, DType::Int64), x});
  };
  add(export_program(repeat, {ones({3})}));
  return seeds;
}

std::string onnx_words() {
  std::string words = "location offset length";
  for (const auto& [op, importer] : onnx::importers()) words.append(" ").append(op);
  return words;
}

std::string mutate_message(std::string_view message, std::minstd_rand& random, MutateBytes mutate_bytes) {
  std::vector<Field> fields = fields_of(message);
  if (fields.empty()) return std::string(message);
  // Of two, the longer is likelier to hold the nodes.
  const size_t first = random() % fields.size();
  const size_t second = random() % fields.size();
  const size_t longer = fields[first].value.size() > fields[second].value.size() ? first : second;
  const size_t chosen = random() % 2 == 0 ? first : longer;
  switch (random() % 32) {
    case 0: fields.erase(fields.begin() + static_cast<int64_t>(chosen)); break;
    case 1: fields.push_back(Field(fields[chosen])); break;
    case 2: std::swap(fields[first], fields[second]); break;
    case 3: fields[first] = Field(fields[second]); break;
    default: mutate_field(fields[chosen], random, mutate_bytes);
  }
  std::string result;
  for (const Field& field : fields) result += field.bytes();
  return result;
}

}  // namespace hagane::testing
