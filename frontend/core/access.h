#pragma once

// The insides of the public handle types.

#include <hagane/tensor.h>

#include "frontend/core/node.h"

namespace hagane::detail {

/// Outside the trace that made it, a Size or a Scalar is just its value in the traced call.
struct TracedSize {
  uint32_t trace;
  ir::Expr size;
};

struct TracedScalar {
  uint32_t trace;
  int argument;  // among the call's flat arguments, or -1 if it is a size
  Size size;
};

struct Access {
  static const std::shared_ptr<TensorImpl>& impl(const Tensor& tensor) { return tensor.impl_; }
  static std::atomic<uint32_t>& mark(const Tensor& tensor) { return tensor.mark_; }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }

  static int64_t hint(const Size& size) { return size.value_; }
  static const TracedSize* traced(const Size& size) { return size.traced_.get(); }
  static Size with_trace(Size size, TracedSize traced) {
    size.traced_ = std::make_shared<const TracedSize>(std::move(traced));
    return size;
  }

  static ir::Literal hint(const Scalar& scalar) {
    return scalar.dtype_ == DType::Float64 ? ir::Literal(DType::Float64, scalar.real_)
                                           : ir::Literal(scalar.dtype_, scalar.integer_);
  }
  static const TracedScalar* traced(const Scalar& scalar) { return scalar.traced_.get(); }
  static Scalar with_trace(Scalar scalar, TracedScalar traced) {
    scalar.traced_ = std::make_shared<const TracedScalar>(std::move(traced));
    return scalar;
  }
};

/// What a scalar stands for in this thread's trace, if anything.
const TracedScalar* traced_here(const Scalar& scalar);

Scalar to_scalar(const ir::Literal& literal);

}  // namespace hagane::detail
