#include "frontend/onnx/survey.h"

#include <algorithm>
#include <array>

#include "frontend/onnx/format.h"

namespace hagane::onnx {
namespace {

constexpr int64_t kMostParts = 5'000'000;

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

/// Those of the schema that hold others. `Of` stands for a sequence, an optional or a map.
enum class Message : uint8_t {
  Model,
  Training,
  Function,
  Graph,
  Node,
  Attribute,
  Sparse,
  Value,
  Type,
  Of,
  Dense,
  Shape,
  Flat
};

struct Field {
  Message owner;
  uint64_t number;
  Message held;
};

// clang-format off
constexpr auto kFields = [] {
  using enum Message;
  return std::to_array<Field>({
      {Model, 7, Graph}, {Model, 20, Training}, {Model, 25, Function},
      {Training, 1, Graph}, {Training, 2, Graph},
      {Function, 7, Node}, {Function, 11, Attribute}, {Function, 12, Value},
      {Graph, 1, Node}, {Graph, 5, Flat}, {Graph, 11, Value}, {Graph, 12, Value}, {Graph, 13, Value},
      {Graph, 14, Flat}, {Graph, 15, Sparse},
      {Node, 5, Attribute},
      {Attribute, 5, Flat}, {Attribute, 6, Graph}, {Attribute, 10, Flat}, {Attribute, 11, Graph},
      {Attribute, 14, Type}, {Attribute, 15, Type}, {Attribute, 22, Sparse}, {Attribute, 23, Sparse},
      {Sparse, 1, Flat}, {Sparse, 2, Flat},
      {Value, 2, Type},
      {Type, 1, Dense}, {Type, 4, Of}, {Type, 5, Of}, {Type, 8, Dense}, {Type, 9, Of},
      {Of, 1, Type}, {Of, 2, Type},
      {Dense, 2, Shape}});
}();
// clang-format on

class Survey {
 public:
  explicit Survey(const detail::File& file) : file_(file) {}

  /// `depth` counts the graphs and the containers around the message.
  Ending walk(std::string_view bytes, Message message, int depth) {
    if (depth > kDeepestNesting) file_.fail("graphs or types are nested more than {} deep", kDeepestNesting);
    if (message == Message::Node && ++nodes_ > kMostNodes) file_.fail("the model has more than {} nodes", kMostNodes);
    bool is_sound = true;
    const Ending ending = for_each_part(bytes, [&](uint64_t number, std::string_view part) {
      if (++parts_ > kMostParts) file_.fail("the model has more than {} messages and strings", kMostParts);
      const auto* const field =
          std::ranges::find_if(kFields, [&](const Field& it) { return it.owner == message && it.number == number; });
      if (field == kFields.end()) return;
      const bool nests = field->held == Message::Of || (field->held == Message::Graph && message == Message::Attribute);
      is_sound &= walk(part, field->held, depth + (nests ? 1 : 0)) == Ending::Whole;
    });
    return is_sound ? ending : Ending::Corrupt;
  }

 private:
  const detail::File& file_;
  int64_t nodes_ = 0;
  int64_t parts_ = 0;
};

}  // namespace

Ending for_each_part(std::string_view message, const std::function<void(uint64_t, std::string_view)>& visit) {
  enum Encoding : uint8_t { Varint = 0, EightBytes = 1, Counted = 2, FourBytes = 5 };
  while (!message.empty()) {
    const std::optional<uint64_t> tag = take_varint(message);
    if (!tag) return Ending::CutShort;
    const uint64_t encoding = *tag & 7;
    if (*tag < 8 || *tag > UINT32_MAX || (encoding > Counted && encoding != FourBytes)) return Ending::Corrupt;
    const std::optional<uint64_t> length = encoding == EightBytes  ? 8
                                           : encoding == FourBytes ? 4
                                                                   : take_varint(message);
    if (length && encoding == Varint) continue;
    if (!length || *length > message.size()) return Ending::CutShort;
    if (encoding == Counted) visit(*tag >> 3, message.substr(0, *length));
    message.remove_prefix(*length);
  }
  return Ending::Whole;
}

void survey(std::string_view model, const detail::File& file) {
  constexpr char kTagOfIrVersion = 8;
  const Ending ending = Survey(file).walk(model, Message::Model, 0);
  if (ending == Ending::CutShort && model.starts_with(kTagOfIrVersion))
    file.fail("the file is truncated, after {} bytes", model.size());
  if (ending != Ending::Whole) file.fail("the file is corrupt, or is no ONNX model");
}

}  // namespace hagane::onnx
