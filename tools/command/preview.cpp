#include "tools/command/preview.h"

#include <algorithm>

namespace hagane::command {
namespace {

constexpr int64_t kMostElementsShownInFull = 100;
constexpr int64_t kShownAtEachEnd = 3;
constexpr int64_t kMostElementsShown = 1000;  // many short axes have no middle to leave out

std::string format_element(const ir::Literal& element) {
  return is_floating_point(element.dtype()) ? fmt::format("{:.6g}", element.real()) : to_string(element);
}

class Printer {
 public:
  explicit Printer(const NamedArray& array) : array_(array), abridged_(array.count() > kMostElementsShownInFull) {}

  std::string print() {
    block(0, 0);  // finds the width of the columns
    shown_ = 0;
    return block(0, 0);
  }

 private:
  /// The part whose indices before `axis` are, in row-major order, number `prefix`.
  std::string block(size_t axis, int64_t prefix) {
    const ir::Sizes& sizes = array_.sizes();
    if (axis == sizes.size()) {
      const std::string text = format_element(array_[prefix]);
      width_ = std::max(width_, text.size());
      ++shown_;
      return fmt::format("{:>{}}", text, width_);
    }

    const int64_t size = sizes[axis];
    const std::string separator = axis + 1 == sizes.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
    std::string text = "[";
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text += separator;
      if (shown_ >= kMostElementsShown) return text + "...]";
      if (abridged_ && i == kShownAtEachEnd && size > 2 * kShownAtEachEnd) {
        text += "..." + separator;
        i = size - kShownAtEachEnd;
      }
      text += block(axis + 1, prefix * size + i);
    }
    return text + "]";
  }

  const NamedArray& array_;
  bool abridged_;
  size_t width_ = 1;
  int64_t shown_ = 0;
};

}  // namespace

std::string preview(const NamedArray& array) {
  return fmt::format("{} : {}\n{}\n", array.name(), array.type(), array.count() == 0 ? "[]" : Printer(array).print());
}

}  // namespace hagane::command
