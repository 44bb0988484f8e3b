#pragma once

#include <vector>

#include "frontend/python/tensor_view.h"

namespace hagane::python {

/// Tells when weights are other tensors, are given other memory or are written to, unless that happens behind
/// autograd's back. It is asked at every call about hundreds of them, and holds no reference to any.
class Stamp {
 public:
  /// The weights are those of `inputs` at `positions`.
  Stamp(const nb::list& inputs, const std::vector<size_t>& positions);

  bool matches(const nb::list& inputs) const;

 private:
  struct Weight {
    size_t position;
    const PyObject* identity;
    const void* address;
    std::optional<int64_t> version;  // a tensor that was made in inference mode has none
  };

  int64_t version_of(nb::handle tensor) const { return nb::cast<int64_t>(nb::getattr(tensor, version_name_)); }

  TensorViewer view_;
  nb::object version_name_;
  std::vector<Weight> weights_;
};

}  // namespace hagane::python
