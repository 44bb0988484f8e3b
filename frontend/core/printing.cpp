#include <ostream>

#include "frontend/compile/trace.h"
#include "frontend/core/host_view.h"

namespace hagane {
namespace detail {
namespace {

constexpr int64_t kMaxElementsInFull = 1000;
constexpr int64_t kEdgeElements = 3;

std::string element_text(const ir::Literal& element) {
  return is_floating_point(element.dtype()) ? fmt::format("{:.5g}", element.real()) : to_string(element);
}

/// Prints twice: once to find the widest element, and once to align the columns.
class Printer {
 public:
  Printer(const Layout& layout, const std::byte* data)
      : layout_(layout), data_(data), is_long_(ir::element_count(layout.sizes).constant() > kMaxElementsInFull) {}

  std::string print() {
    if (is_empty(layout_)) return "[]";
    print_block(0, 0);
    text_.clear();
    print_block(0, 0);
    return text_;
  }

 private:
  void print_block(int axis, int64_t offset) {
    if (axis == layout_.rank()) {
      const std::string text =
          element_text(ir::Literal::load(layout_.dtype, data_ + offset * element_size(layout_.dtype)));
      width_ = std::max(width_, text.size());
      text_.append(width_ - text.size(), ' ').append(text);
      return;
    }
    const int inner = layout_.rank() - 1 - axis;
    const std::string separator = inner == 0 ? ", " : "," + std::string(inner, '\n') + std::string(axis + 1, ' ');
    const int64_t size = layout_.sizes[axis].constant();
    text_ += '[';
    for (int64_t index = 0; index < size; ++index) {
      if (index > 0) text_ += separator;
      if (is_long_ && index == kEdgeElements && size > 2 * kEdgeElements) {
        text_ += "..." + separator;
        index = size - kEdgeElements;
      }
      print_block(axis + 1, offset + index * layout_.strides[axis].constant());
    }
    text_ += ']';
  }

  const Layout& layout_;
  const std::byte* data_;
  bool is_long_;
  size_t width_ = 0;
  std::string text_;
};

}  // namespace
}  // namespace detail

std::string to_string(const Tensor& tensor, Location where) {
  if (!tensor.defined()) return "undefined";
  const detail::OpScope scope("print", where);
  detail::break_graph("a tensor's value is read");
  const detail::TensorImpl& real = detail::impl_of(tensor);
  const std::string values = detail::Printer(*real.layout, detail::HostView(real).first_element()).print();
  return fmt::format("{} {}{}", values, detail::describe(tensor),
                     tensor.is_cuda() ? " on " + to_string(tensor.device()) : "");
}

std::ostream& operator<<(detail::LocatedStream stream, const Tensor& tensor) {
  return *stream.stream << to_string(tensor, stream.where);
}

}  // namespace hagane
