#include "frontend/python/tensor_view.h"

#include "ir/diagnostics.h"

namespace hagane::python {
namespace {

/// DLPackExchangeAPI. Its functions give 0 for success, and otherwise set a Python error.
struct ExchangeTable {
  uint32_t major_version;
  uint32_t minor_version;
  const ExchangeTable* older;
  void* allocate;
  void* take;
  void* give;
  int (*view)(void* object, TensorView* view);
};

constexpr uint32_t kMajorVersion = 1;

enum Code : uint8_t { Signed = 0, Unsigned = 1, Float = 2, BFloat = 4, Bool = 6 };

Code code_of(DType dtype) {
  if (dtype == DType::Bool) return Bool;
  if (dtype == DType::UInt8) return Unsigned;
  if (dtype == DType::BFloat16) return BFloat;
  return is_floating_point(dtype) ? Float : Signed;
}

}  // namespace

TensorView::Element TensorView::Element::of(DType dtype) {
  return {code_of(dtype), static_cast<uint8_t>(8 * element_size(dtype)), 1};
}

TensorViewer::TensorViewer() : tensor_type_(nb::module_::import_("torch").attr("Tensor")) {
  const nb::object capsule = tensor_type_.attr("__dlpack_c_exchange_api__");
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (table == nullptr) throw nb::python_error();
  while (table != nullptr && table->major_version != kMajorVersion) table = table->older;
  if (table == nullptr || table->view == nullptr) throw Error("this PyTorch does not offer version 1 of DLPack");
  view_ = table->view;
}

std::optional<TensorView> TensorViewer::operator()(nb::handle tensor) const {
  if (PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) == 0) return std::nullopt;
  TensorView view{};
  if (view_(tensor.ptr(), &view) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (view.data == nullptr) return std::nullopt;
  return view;
}

void* TensorViewer::address(nb::handle tensor) const {
  const std::optional<TensorView> view = (*this)(tensor);
  return view ? view->address() : nullptr;
}

}  // namespace hagane::python
