// The members of tensor_methods.h. Each calls the function of its name, and an in-place form writes the result back.

#include <hagane/ops.h>

#include "frontend/ops/promotion.h"

namespace hagane {

using detail::OpScope;
using detail::write_result;

Tensor Tensor::to(DType dtype, Location where) const {
  const OpScope scope("to", where);
  return detail::cast(*this, dtype);
}

Tensor Tensor::zero_(Location where) const {
  const OpScope scope("zero_", where);
  return fill_(0);
}

std::tuple<Tensor, Tensor> Tensor::max(int64_t dim, bool keepdim, Location where) const {
  return hagane::max(*this, dim, keepdim, where);
}

std::tuple<Tensor, Tensor> Tensor::min(int64_t dim, bool keepdim, Location where) const {
  return hagane::min(*this, dim, keepdim, where);
}

std::tuple<Tensor, Tensor> Tensor::sort(int64_t dim, bool descending, Location where) const {
  return hagane::sort(*this, dim, descending, where);
}

std::tuple<Tensor, Tensor> Tensor::topk(const Size& k, int64_t dim, bool largest, Location where) const {
  return hagane::topk(*this, k, dim, largest, where);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `parameters` brings its own.
#define HAGANE_METHOD(name, parameters, ...) \
  Tensor Tensor::name parameters const { return hagane::name(*this, __VA_ARGS__); }
#define HAGANE_BOTH_FORMS(name, parameters, ...)                  \
  HAGANE_METHOD(name, parameters, __VA_ARGS__)                    \
  Tensor Tensor::name##_ parameters const {                       \
    const OpScope scope(#name "_", where);                        \
    return write_result(*this, hagane::name(*this, __VA_ARGS__)); \
  }
// NOLINTEND(bugprone-macro-parentheses)

#define HAGANE_UNARY(name) HAGANE_BOTH_FORMS(name, (Location where), where)
#define HAGANE_PREDICATE(name) HAGANE_METHOD(name, (Location where), where)
#define HAGANE_BINARY(name) HAGANE_BOTH_FORMS(name, (const Operand& other, Location where), other, where)
#define HAGANE_ACCUMULATION(name)                                                                                  \
  HAGANE_METHOD(name, (const Dims& dims, bool keepdim, std::optional<DType> dtype, Location where), dims, keepdim, \
                dtype, where)
#define HAGANE_REDUCTION(name) \
  HAGANE_METHOD(name, (const Dims& dims, bool keepdim, Location where), dims, keepdim, where)

HAGANE_DETAIL_UNARY_OPS(HAGANE_UNARY)
HAGANE_DETAIL_PREDICATES(HAGANE_PREDICATE)
HAGANE_DETAIL_BINARY_OPS(HAGANE_BINARY)
HAGANE_DETAIL_ACCUMULATIONS(HAGANE_ACCUMULATION)
HAGANE_DETAIL_REDUCTIONS(HAGANE_REDUCTION)

HAGANE_BOTH_FORMS(add, (const Operand& other, const Operand& alpha, Location where), other, alpha, where)
HAGANE_BOTH_FORMS(sub, (const Operand& other, const Operand& alpha, Location where), other, alpha, where)
HAGANE_BOTH_FORMS(div, (const Operand& other, std::string_view rounding_mode, Location where), other, rounding_mode,
                  where)
HAGANE_BOTH_FORMS(addcmul, (const Tensor& tensor1, const Tensor& tensor2, const Operand& value, Location where),
                  tensor1, tensor2, value, where)
HAGANE_BOTH_FORMS(addcdiv, (const Tensor& tensor1, const Tensor& tensor2, const Operand& value, Location where),
                  tensor1, tensor2, value, where)
HAGANE_BOTH_FORMS(clamp, (const std::optional<Operand>& min, const std::optional<Operand>& max, Location where), min,
                  max, where)
HAGANE_BOTH_FORMS(lerp, (const Tensor& end, const Operand& weight, Location where), end, weight, where)
HAGANE_BOTH_FORMS(masked_fill, (const Tensor& mask, const Operand& value, Location where), mask, value, where)
HAGANE_BOTH_FORMS(tril, (const Size& diagonal, Location where), diagonal, where)
HAGANE_BOTH_FORMS(triu, (const Size& diagonal, Location where), diagonal, where)
HAGANE_BOTH_FORMS(scatter, (int64_t dim, const Tensor& index, const Operand& src, Location where), dim, index, src,
                  where)
HAGANE_BOTH_FORMS(scatter_add, (int64_t dim, const Tensor& index, const Tensor& src, Location where), dim, index, src,
                  where)
HAGANE_BOTH_FORMS(index_add,
                  (int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha, Location where), dim,
                  index, source, alpha, where)
HAGANE_BOTH_FORMS(index_copy, (int64_t dim, const Tensor& index, const Tensor& source, Location where), dim, index,
                  source, where)
HAGANE_BOTH_FORMS(index_put,
                  (const std::vector<Tensor>& indices, const Operand& values, bool accumulate, Location where), indices,
                  values, accumulate, where)

HAGANE_METHOD(max, (Location where), where)
HAGANE_METHOD(min, (Location where), where)
HAGANE_METHOD(argmax, (std::optional<int64_t> dim, bool keepdim, Location where), dim, keepdim, where)
HAGANE_METHOD(argmin, (std::optional<int64_t> dim, bool keepdim, Location where), dim, keepdim, where)
HAGANE_METHOD(var, (const Dims& dims, double correction, bool keepdim, Location where), dims, correction, keepdim,
              where)
HAGANE_METHOD(std, (const Dims& dims, double correction, bool keepdim, Location where), dims, correction, keepdim,
              where)
HAGANE_METHOD(norm, (double p, const Dims& dims, bool keepdim, Location where), p, dims, keepdim, where)
HAGANE_METHOD(softmax, (int64_t dim, std::optional<DType> dtype, Location where), dim, dtype, where)
HAGANE_METHOD(log_softmax, (int64_t dim, std::optional<DType> dtype, Location where), dim, dtype, where)
HAGANE_METHOD(cumsum, (int64_t dim, std::optional<DType> dtype, Location where), dim, dtype, where)
HAGANE_METHOD(cumprod, (int64_t dim, std::optional<DType> dtype, Location where), dim, dtype, where)
HAGANE_METHOD(argsort, (int64_t dim, bool descending, Location where), dim, descending, where)
HAGANE_METHOD(nonzero, (Location where), where)
HAGANE_METHOD(masked_select, (const Tensor& mask, Location where), mask, where)
HAGANE_METHOD(matmul, (const Tensor& other, Location where), other, where)
HAGANE_METHOD(mm, (const Tensor& other, Location where), other, where)
HAGANE_METHOD(bmm, (const Tensor& other, Location where), other, where)
HAGANE_METHOD(index, (const std::vector<Tensor>& indices, Location where), indices, where)
HAGANE_METHOD(index_select, (int64_t dim, const Tensor& index, Location where), dim, index, where)
HAGANE_METHOD(gather, (int64_t dim, const Tensor& index, Location where), dim, index, where)
HAGANE_METHOD(flip, (const Dims& dims, Location where), dims, where)
HAGANE_METHOD(repeat, (const Sizes& repeats, Location where), repeats, where)

}  // namespace hagane
