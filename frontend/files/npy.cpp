#include "frontend/files/npy.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "ir/npy_header.h"
#include "ir/type.h"

namespace hagane::detail {
namespace {

constexpr int64_t kLengthOffset = 8;  // after the magic string and two bytes of version
constexpr int64_t kMaxHeaderBytes = 65535;

bool has_magic_at(const InputFile& file, int64_t offset) {
  return file.size() - offset >= std::ssize(ir::kNpyMagic) && file.read(offset, ir::kNpyMagic.size()) == ir::kNpyMagic;
}

/// Reads the one form of Python literal that a header holds: {'descr': '<f4', 'fortran_order': False, 'shape': (2,)}.
class HeaderParser {
 public:
  HeaderParser(const InputFile& file, std::string_view text) : file_(file), rest_(text) {}

  StoredArray parse() {
    std::set<std::string_view> keys;
    sequence("{", "}", [&] {
      const std::string_view key = string();
      if (!keys.insert(key).second) file_.fail("the header repeats {}", quote(key));
      expect(":");
      value_of(key);
    });
    skip_spaces();
    if (!rest_.empty()) malformed("its end");
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key)) file_.fail("the header lacks {}", quote(key));
    }
    return array_;
  }

 private:
  void value_of(std::string_view key) {
    if (key == "descr") {
      if (accept("[")) file_.fail("structured dtypes are not supported");
      set_dtype(string());
    } else if (key == "fortran_order") {
      array_.column_major = accept("True");
      if (!array_.column_major && !accept("False")) malformed("True or False");
    } else if (key == "shape") {
      sequence("(", ")", [&] {
        if (array_.shape.size() == ir::kMaxRank) file_.fail("the array has more than {} dimensions", ir::kMaxRank);
        array_.shape.push_back(size());
      });
    } else {
      file_.fail("the header has the unknown key {}", quote(key));
    }
  }

  void set_dtype(std::string_view description) {
    const bool has_order = description.find_first_of("<>|=") == 0;
    const std::string code(description.substr(has_order ? 1 : 0));
    const auto found =
        std::ranges::find_if(ir::kAllDTypes, [&](DType dtype) { return ir::npy_type_code(dtype) == code; });
    if (found == ir::kAllDTypes.end()) file_.fail("unsupported dtype {}", quote(description));
    array_.dtype = *found;
    array_.big_endian = description.starts_with('>');
  }

  template <class ParseItem>
  void sequence(std::string_view open, std::string_view close, ParseItem parse_item) {
    expect(open);
    while (!accept(close)) {
      parse_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    skip_spaces();
    const size_t end = rest_.find_first_of("'\"") == 0 ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) malformed("a string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  int64_t size() {
    skip_spaces();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) malformed("a size from 0 to 2^63 - 1");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // as Python 2 wrote its long integers
    return value;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(quote(token));
  }

  [[noreturn]] void malformed(std::string_view expected) const {
    file_.fail("the header is malformed: expected {} at {}", expected, quote(rest_.substr(0, 24)));
  }

  const InputFile& file_;
  std::string_view rest_;
  StoredArray array_;
};

}  // namespace

StoredArray read_npy_header(const InputFile& file) {
  if (!has_magic_at(file, 0)) file.fail("not a .npy file: it does not begin with NumPy's magic string");
  const uint64_t version = file.read_little_endian(ir::kNpyMagic.size(), 1);
  if (version < 1 || version > 3) file.fail("unsupported format version {}", version);

  const int length_bytes = version == 1 ? 2 : 4;
  const auto length = static_cast<int64_t>(file.read_little_endian(kLengthOffset, length_bytes));
  if (length > kMaxHeaderBytes) file.fail("the header has {} bytes, past the limit of {}", length, kMaxHeaderBytes);
  const std::string header = file.read(kLengthOffset + length_bytes, length);

  StoredArray array = HeaderParser(file, header).parse();
  array.offset = kLengthOffset + length_bytes + length;
  array.bytes = bytes_needed(file, array);
  const int64_t present = file.size() - array.offset;
  if (present < array.bytes) {
    file.fail("the file is truncated: the array needs {} bytes, but {} follow the header", array.bytes, present);
  }
  // Saving twice to one open file puts a second array after the first, which is the one that NumPy loads.
  if (present > array.bytes && !has_magic_at(file, array.offset + array.bytes)) {
    file.fail("the array needs {} bytes, but {} follow the header", array.bytes, present);
  }
  return array;
}

void write_npy_header(OutputFile& file, DType dtype, const std::vector<int64_t>& shape) {
  if (!ir::npy_type_code(dtype)) file.fail("NumPy has no {}: convert the tensor, or save it as safetensors", dtype);
  file.write(ir::npy_header(dtype, shape));
}

}  // namespace hagane::detail
