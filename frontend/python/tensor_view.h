#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "ir/dtype.h"

namespace hagane::python {

namespace nb = nanobind;

/// DLPack's DLTensor. It borrows from a tensor, and is good until Python code runs again.
struct TensorView {
  struct Device {
    static constexpr int32_t kCpu = 1;
    static constexpr int32_t kCuda = 2;

    int32_t kind;
    int32_t index;
    bool operator==(const Device&) const = default;
  };

  struct Element {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    bool operator==(const Element&) const = default;

    static Element of(DType dtype);
  };

  std::byte* data;
  Device device;
  int32_t rank;
  Element element;
  const int64_t* sizes;
  const int64_t* strides;
  uint64_t byte_offset;

  void* address() const { return data + byte_offset; }
};

/// Looks at PyTorch's tensors through DLPack's table of C functions, which takes a tenth of the time that their Python
/// methods do, and links against nothing.
class TensorViewer {
 public:
  TensorViewer();

  /// None for a tensor with no memory of its own.
  std::optional<TensorView> operator()(nb::handle tensor) const;
  /// Null for such a tensor.
  void* address(nb::handle tensor) const;

 private:
  nb::object tensor_type_;
  int (*view_)(void* object, TensorView* view) = nullptr;
};

}  // namespace hagane::python
