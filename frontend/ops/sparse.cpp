#include <hagane/function.h>
#include <hagane/ops.h>
#include <hagane/sparse.h>

#include "frontend/core/memory.h"
#include "frontend/dispatch.h"
#include "frontend/ops/autocast.h"

namespace hagane {
namespace {

using detail::describe;
using detail::fail;
using detail::OpScope;

void require_indices(std::string_view name, const Tensor& indices, const Sizes& sizes, const Tensor& values) {
  if (indices.dtype() != DType::Int64 && indices.dtype() != DType::Int32)
    fail("{} have to be int64 or int32, not {}", name, describe(indices));
  if (indices.sizes() != sizes)
    fail("{} have to have the shape {}, but are {}", name, describe(detail::to_shape(sizes)), describe(indices));
  if (indices.device() != values.device())
    fail("{} are on {}, but the values on {}", name, indices.device(), values.device());
}

void require_values(const Tensor& values, const Sizes& sizes) {
  if (values.dim() != 1) fail("the values have to have one dimension, but are {}", describe(values));
  if (sizes.empty() || std::ranges::any_of(sizes, [](const Size& size) { return size < 0; }))
    fail("a sparse tensor needs one or more sizes, none of them negative");
}

void require_matrix(const SparseTensor& sparse) {
  if (sparse.sizes().size() != 2) fail("needs a sparse matrix, not one of {} dimensions", sparse.sizes().size());
}

/// The row of each value is the number of rows that have ended before it. Starts that do not ascend from 0 to the
/// number of values are an index out of range.
Tensor rows_of_csr(const SparseTensor& csr) {
  const Tensor starts = csr.crow_indices().to(DType::Int64);
  const Tensor ends = starts.slice(0, 1);
  const Tensor is_sound = (starts.slice(0, 0, -1) <= ends) & (starts[0] == 0) & (starts[-1] == csr.nnz());
  const Tensor endings =
      index_add(zeros({csr.nnz() + 1}, starts.options()), 0, where(is_sound, ends, -1), ones_like(ends));
  return cumsum(endings, 0).narrow(0, 0, csr.nnz());
}

/// The index of each value along each dimension.
std::vector<Tensor> coordinates(const SparseTensor& sparse) {
  if (sparse.layout() == SparseLayout::Coo) return sparse.indices().to(DType::Int64).unbind();
  return {rows_of_csr(sparse), sparse.col_indices().to(DType::Int64)};
}

/// The place of each value in row-major order. Looking each index up is what checks it.
Tensor places(const SparseTensor& sparse) {
  const std::vector<Tensor> indices = coordinates(sparse);
  detail::to_shape(sparse.sizes());  // which refuses more places than an int64 can tell apart
  Tensor flat = zeros_like(indices[0]);
  for (size_t dim = 0; dim < indices.size(); ++dim)
    flat = flat * sparse.sizes()[dim] + index_select(arange(sparse.sizes()[dim], flat.options()), 0, indices[dim]);
  return flat;
}

/// One kernel gathers each value's row of `dense`, scales it, and adds it to its row of the result. The derivative of
/// those ops would save all the gathered rows.
struct SparseMm : autograd::Function<SparseMm> {
  static Tensor forward(autograd::AutogradContext* context, const Tensor& values, const Tensor& dense,
                        const Tensor& rows, const Tensor& columns, const Size& height) {
    context->save_for_backward({values, dense, rows, columns});
    const Tensor terms = values.unsqueeze(1) * index_select(dense, 0, columns);
    return index_add(zeros({height, dense.size(1)}, terms.options()), 0, rows, terms);
  }

  static autograd::variable_list backward(autograd::AutogradContext* context,
                                          const autograd::variable_list& gradients) {
    const autograd::variable_list& saved = context->get_saved_variables();
    const auto& [values, dense, rows, columns] = std::tie(saved[0], saved[1], saved[2], saved[3]);
    autograd::variable_list found(5);
    if (context->needs_input_grad(0))
      found[0] = (index_select(gradients[0], 0, rows) * index_select(dense, 0, columns)).sum(1);
    if (context->needs_input_grad(1)) found[1] = apply(values, gradients[0], columns, rows, dense.size(0));
    return found;
  }
};

/// `is_left` says on which side of the product the sparse matrix stands.
Tensor multiply(const SparseTensor& sparse, const Tensor& given, bool is_left) {
  require_matrix(sparse);
  const Tensor values = detail::autocast_operand("matmul", sparse.values());
  const Tensor dense = detail::autocast_operand("matmul", given);
  const int inner = is_left ? 1 : 0;
  if (dense.dim() < 1 || dense.dim() > 2 || dense.size(inner - 1) != sparse.sizes()[inner] ||
      dense.dtype() != values.dtype()) {
    const std::string name = fmt::format("a sparse {}{}", values.dtype(), describe(detail::to_shape(sparse.sizes())));
    fail("cannot multiply {} by {}", is_left ? name : describe(dense), is_left ? describe(dense) : name);
  }
  const std::vector<Tensor> at = coordinates(sparse);
  const DType wide = ir::compute_dtype(values.dtype());
  const Tensor matrix = dense.dim() == 1 ? dense.unsqueeze(1) : is_left ? dense : dense.t();
  const Tensor product =
      SparseMm::apply(values.to(wide), matrix.to(wide), at[1 - inner], at[inner], sparse.sizes()[1 - inner])
          .to(values.dtype());
  return dense.dim() == 1 ? product.squeeze(1) : is_left ? product : product.t();
}

}  // namespace

SparseTensor sparse_coo_tensor(const Tensor& indices, const Tensor& values, const Sizes& sizes, Location where) {
  const OpScope scope("sparse_coo_tensor", where);
  require_values(values, sizes);
  require_indices("the indices", indices, {sizes.size(), values.size(0)}, values);
  SparseTensor sparse;
  sparse.parts_ = {SparseLayout::Coo, sizes, values, indices, Tensor()};
  return sparse;
}

SparseTensor sparse_csr_tensor(const Tensor& crow_indices, const Tensor& col_indices, const Tensor& values,
                               const Sizes& sizes, Location where) {
  const OpScope scope("sparse_csr_tensor", where);
  require_values(values, sizes);
  if (sizes.size() != 2) fail("a CSR tensor has 2 dimensions, not {}", sizes.size());
  require_indices("crow_indices", crow_indices, {sizes[0] + 1}, values);
  require_indices("col_indices", col_indices, {values.size(0)}, values);
  SparseTensor sparse;
  sparse.parts_ = {SparseLayout::Csr, sizes, values, col_indices, crow_indices};
  return sparse;
}

Tensor SparseTensor::indices(Location where) const {
  const OpScope scope("indices", where);
  if (layout() != SparseLayout::Coo) fail("needs a COO tensor; use to_sparse");
  return std::get<3>(parts_);
}

Tensor SparseTensor::crow_indices(Location where) const {
  const OpScope scope("crow_indices", where);
  if (layout() != SparseLayout::Csr) fail("needs a CSR tensor; use to_sparse_csr");
  return std::get<4>(parts_);
}

Tensor SparseTensor::col_indices(Location where) const {
  const OpScope scope("col_indices", where);
  if (layout() != SparseLayout::Csr) fail("needs a CSR tensor; use to_sparse_csr");
  return std::get<3>(parts_);
}

Tensor SparseTensor::to_dense(Location where) const {
  const OpScope scope("to_dense", where);
  return index_add(zeros(sizes(), values().options()).flatten(), 0, places(*this), values()).reshape(sizes());
}

SparseTensor SparseTensor::to_sparse(Location where) const {
  const OpScope scope("to_sparse", where);
  return layout() == SparseLayout::Coo ? *this : sparse_coo_tensor(stack(coordinates(*this)), values(), sizes());
}

SparseTensor SparseTensor::coalesce(Location where) const {
  const OpScope scope("coalesce", where);
  if (nnz() == 0) return to_sparse();
  const auto [sorted, order] = sort(places(*this));
  const Tensor is_new = sorted != pad(sorted, {1, -1}, "constant", -1);
  const Tensor firsts = index_select(order, 0, nonzero(is_new).flatten());
  const Tensor sums = index_add(zeros({firsts.size(0)}, values().options()), 0, cumsum(is_new, 0) - 1,
                                index_select(values(), 0, order));
  return sparse_coo_tensor(index_select(stack(coordinates(*this)), 1, firsts), sums, sizes());
}

SparseTensor SparseTensor::to_sparse_csr(Location where) const {
  const OpScope scope("to_sparse_csr", where);
  require_matrix(*this);
  if (layout() == SparseLayout::Csr) return *this;
  const SparseTensor sorted = coalesce();
  const std::vector<Tensor> at = coordinates(sorted);
  const Tensor counts = index_add(zeros({sizes()[0] + 1}, at[0].options()), 0, at[0] + 1, ones_like(at[0]));
  return sparse_csr_tensor(cumsum(counts, 0), at[1], sorted.values(), sizes());
}

SparseTensor SparseTensor::t(Location where) const {
  const OpScope scope("t", where);
  require_matrix(*this);
  const std::vector<Tensor> at = coordinates(*this);
  return sparse_coo_tensor(stack({at[1], at[0]}), values(), {sizes()[1], sizes()[0]});
}

SparseTensor SparseTensor::to(Device device, Location where) const {
  SparseTensor moved = *this;
  for (Tensor* part : {&std::get<2>(moved.parts_), &std::get<3>(moved.parts_), &std::get<4>(moved.parts_)}) {
    if (part->defined()) *part = part->to(device, where);
  }
  return moved;
}

SparseTensor to_sparse(const Tensor& dense, Location where) {
  const OpScope scope("to_sparse", where);
  if (dense.dim() == 0) fail("needs at least one dimension");
  const Tensor indices = nonzero(dense).t();
  return sparse_coo_tensor(indices, index(dense, indices.unbind()), dense.sizes());
}

SparseTensor to_sparse_csr(const Tensor& dense, Location where) {
  const OpScope scope("to_sparse_csr", where);
  return to_sparse(dense).to_sparse_csr();
}

Tensor matmul(const SparseTensor& sparse, const Tensor& dense, Location where) {
  const OpScope scope("matmul", where);
  return multiply(sparse, dense, true);
}

Tensor matmul(const Tensor& dense, const SparseTensor& sparse, Location where) {
  const OpScope scope("matmul", where);
  return multiply(sparse, dense, false);
}

}  // namespace hagane
