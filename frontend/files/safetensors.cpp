#include "frontend/files/safetensors.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "ir/type.h"

namespace hagane::detail {
namespace {

using Json = nlohmann::json;

constexpr int kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxKeys = 1'000'000;             // of one object
constexpr std::string_view kMetadataKey = "__metadata__";
/// Indexed by DType.
constexpr std::array<std::string_view, ir::kAllDTypes.size()> kDTypeNames = {"BOOL", "U8",  "I8",   "I16", "I32",
                                                                             "I64",  "F16", "BF16", "F32", "F64"};

/// Takes the header one JSON event at a time, so that a wrong one is refused before any tree of it is built.
class HeaderParser final : public nlohmann::json_sax<Json> {
 public:
  explicit HeaderParser(const InputFile& file) : file_(file) {}

  SafetensorsHeader parse(const std::string& text) {
    Json::sax_parse(text, this);
    return std::move(header_);
  }

  bool start_object(size_t /*elements*/) override {
    if (level_ != Level::Outside && level_ != Level::Header) unexpected("a nested object");
    level_ = level_ == Level::Outside ? Level::Header : Level::Entry;
    entry_ = {};
    return true;
  }

  bool key(std::string& text) override {
    const bool names_entry = level_ == Level::Header;
    std::set<std::string>& keys = names_entry ? names_ : entry_.fields;
    if (!keys.insert(text).second) file_.fail("the header repeats {}", quote(text));
    if (keys.size() > kMaxKeys) file_.fail("the header has more than {} tensors or keys", kMaxKeys);
    (names_entry ? name_ : field_) = std::move(text);
    return true;
  }

  bool end_object() override {
    if (level_ == Level::Entry && !in_metadata()) add_array();
    level_ = level_ == Level::Entry ? Level::Header : Level::Outside;
    return true;
  }

  bool start_array(size_t /*elements*/) override {
    if (level_ == Level::List) unexpected("a nested list");
    if (level_ != Level::Entry || in_metadata() || field_ == "dtype") unexpected("a list");
    level_ = Level::List;
    return true;
  }

  bool end_array() override {
    level_ = Level::Entry;
    return true;
  }

  bool string(std::string& text) override {
    if (level_ == Level::Entry && in_metadata()) {
      header_.metadata[field_] = std::move(text);
    } else if (level_ == Level::Entry && field_ == "dtype") {
      entry_.dtype = std::move(text);
    } else {
      return skip("a string");
    }
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    if (level_ != Level::List || !in_known_field()) return skip("a number");
    if (value > uint64_t{std::numeric_limits<int64_t>::max()}) unexpected("a number that overflows 64 bits");
    std::vector<int64_t>& list = field_ == "shape" ? entry_.shape : entry_.offsets;
    if (list.size() == ir::kMaxRank) unexpected(fmt::format("more than {} numbers", ir::kMaxRank));
    list.push_back(static_cast<int64_t>(value));
    return true;
  }

  bool null() override { return (level_ == Level::Header && in_metadata()) || skip("null"); }
  bool boolean(bool /*value*/) override { return skip("a boolean"); }
  bool number_integer(int64_t /*value*/) override { return skip("a negative number"); }
  bool number_float(double /*value*/, const std::string& text) override { return skip("the number " + quote(text)); }
  bool binary(Json::binary_t& /*value*/) override { return skip("binary data"); }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    file_.fail("the header is not valid JSON at its byte {}", position);
  }

 private:
  enum class Level : uint8_t { Outside, Header, Entry, List };

  struct Entry {
    std::set<std::string> fields;
    std::string dtype;
    std::vector<int64_t> shape;
    std::vector<int64_t> offsets;
  };

  bool in_metadata() const { return name_ == kMetadataKey; }
  bool in_known_field() const { return field_ == "dtype" || field_ == "shape" || field_ == "data_offsets"; }

  /// Passes over a value in a field that a later version of the format may have added. Anywhere else it is wrong.
  bool skip(std::string_view what) const {
    if (level_ < Level::Entry || in_metadata() || in_known_field()) unexpected(what);
    return true;
  }

  [[noreturn]] void unexpected(std::string_view what) const {
    if (level_ == Level::Outside) file_.fail("the header is {}, not a JSON object", what);
    if (level_ == Level::Header) file_.fail("the header has {} for {}", what, quote(name_));
    file_.fail("the header has {} in {} of {}", what, quote(field_), quote(name_));
  }

  void add_array() {
    for (const char* field : {"dtype", "shape", "data_offsets"}) {
      if (!entry_.fields.contains(field)) file_.fail("tensor {} has no {}", quote(name_), field);
    }
    const auto dtype = std::ranges::find(kDTypeNames, entry_.dtype);
    if (dtype == kDTypeNames.end()) file_.fail("tensor {} has unsupported dtype {}", quote(name_), quote(entry_.dtype));
    const std::vector<int64_t>& offsets = entry_.offsets;
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      file_.fail("the data_offsets of tensor {} are not a beginning and an end", quote(name_));
    }

    StoredArray array{.name = name_,
                      .dtype = static_cast<DType>(dtype - kDTypeNames.begin()),
                      .shape = std::move(entry_.shape),
                      .offset = offsets[0],
                      .bytes = offsets[1] - offsets[0]};
    if (const int64_t needed = bytes_needed(file_, array); needed != array.bytes) {
      const ir::TensorType type{array.dtype, {array.shape.begin(), array.shape.end()}};
      file_.fail("tensor {} is {} and needs {} bytes, but its offsets span {}", quote(name_), type, needed,
                 array.bytes);
    }
    header_.arrays.push_back(std::move(array));
  }

  const InputFile& file_;
  Level level_ = Level::Outside;
  std::set<std::string> names_;
  std::string name_;
  std::string field_;
  Entry entry_;
  SafetensorsHeader header_;
};

/// Sorts the arrays, checks that they tile the file from `start` on, and makes their offsets the file's own.
void place_arrays(const InputFile& file, int64_t start, std::vector<StoredArray>& arrays) {
  std::ranges::sort(arrays, {}, [](const StoredArray& array) { return std::pair(array.offset, array.bytes); });
  const int64_t present = file.size() - start;
  int64_t end = 0;
  for (StoredArray& array : arrays) {
    if (array.offset != end) {
      file.fail("tensor {} begins at byte {} of the data, which {} at byte {}", quote(array.name), array.offset,
                array.offset < end ? "overlaps the tensor that ends" : "leaves a gap", end);
    }
    end += array.bytes;
    if (end > present) {
      file.fail("the file is truncated: tensor {} ends at byte {} of the data, but there are only {}",
                quote(array.name), end, present);
    }
    array.offset += start;
  }
  if (end != present) file.fail("{} bytes follow the last tensor", present - end);
}

}  // namespace

SafetensorsHeader read_safetensors_header(const InputFile& file) {
  const uint64_t length = file.read_little_endian(0, kLengthBytes);
  if (length > kMaxHeaderBytes) {
    file.fail("not a safetensors file: its header would have {} bytes, past the limit of {}", length, kMaxHeaderBytes);
  }
  SafetensorsHeader header = HeaderParser(file).parse(file.read(kLengthBytes, length));
  place_arrays(file, kLengthBytes + length, header.arrays);
  return header;
}

void write_safetensors_header(OutputFile& file, SafetensorsHeader& header) {
  // With the widest elements first, each tensor is aligned for readers that map the file.
  std::ranges::sort(header.arrays, {}, [](const StoredArray& array) {
    return std::pair(-element_size(array.dtype), std::string_view(array.name));
  });
  Json json = Json::object();
  if (!header.metadata.empty()) json[std::string(kMetadataKey)] = header.metadata;
  if (std::max(json.size() + header.arrays.size(), header.metadata.size()) > kMaxKeys)
    file.fail("the header has more than {} tensors or keys", kMaxKeys);
  int64_t offset = 0;
  for (const StoredArray& array : header.arrays) {
    if (array.name == kMetadataKey) file.fail("a tensor cannot be named {}", kMetadataKey);
    json[array.name] = {{"dtype", kDTypeNames[static_cast<size_t>(array.dtype)]},
                        {"shape", array.shape},
                        {"data_offsets", {offset, offset + array.bytes}}};
    offset += array.bytes;
  }

  std::string text;
  try {
    text = json.dump();
  } catch (const Json::type_error&) {
    file.fail("a tensor's name or the metadata is not valid UTF-8");
  }
  while (text.size() % kLengthBytes != 0) text += ' ';
  if (text.size() > kMaxHeaderBytes) {
    file.fail("the header has {} bytes, past the limit of {}", text.size(), kMaxHeaderBytes);
  }

  file.write_little_endian(text.size(), kLengthBytes);
  file.write(text);
}

}  // namespace hagane::detail
