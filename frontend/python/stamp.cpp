#include "frontend/python/stamp.h"

#include <algorithm>

namespace hagane::python {

Stamp::Stamp(const nb::list& inputs, const std::vector<size_t>& positions)
    : version_name_(nb::steal(PyUnicode_InternFromString("_version"))) {
  for (const size_t position : positions) {
    const nb::object weight = inputs[position];
    const bool has_version = !nb::cast<bool>(weight.attr("is_inference")());
    weights_.push_back({position, weight.ptr(), view_.address(weight),
                        has_version ? std::optional(version_of(weight)) : std::nullopt});
  }
}

bool Stamp::matches(const nb::list& inputs) const {
  return std::ranges::all_of(weights_, [&](const Weight& known) {
    const nb::object weight = inputs[known.position];
    return weight.ptr() == known.identity && view_.address(weight) == known.address &&
           (!known.version || version_of(weight) == *known.version);
  });
}

}  // namespace hagane::python
