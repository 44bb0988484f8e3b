#include "autograd/gradient_sum.h"

namespace hagane::autograd {
namespace {

using ir::Shape;
using ir::Term;

Term add_at(const Term& base, const Gradient& part, const Shape& shape) {
  const auto& [offset, sizes, strides] = *part.region;
  if (!base) return overwrite(constant(part.term, {part.term.dtype(), 0}, shape), part.term, offset, strides);
  return overwrite(base, strided(base, offset, sizes, strides) + part.term, offset, strides);
}

}  // namespace

void GradientSum::add(const Gradient& gradient) {
  if (!gradient.term) return;
  if (!gradient.region) {
    dense_ = dense_ ? gradient.term + dense_ : gradient.term;
  } else if (!parts_.empty() && parts_.back().region == gradient.region) {
    parts_.back().term = gradient.term + parts_.back().term;
  } else {
    parts_.push_back(gradient);
  }
}

Term GradientSum::total(const Shape& shape) {
  if (parts_.empty()) return dense_;
  std::vector<ir::Patch> patches;
  patches.reserve(parts_.size());
  for (const Gradient& part : parts_) patches.push_back({part.term, *part.region});
  if (const Term joined = join(patches, shape)) {
    add(joined);
  } else {
    for (const Gradient& part : parts_) dense_ = add_at(dense_, part, shape);
  }
  parts_.clear();
  return dense_;
}

}  // namespace hagane::autograd
