#pragma once

#include <hagane/detail/flatten.h>

namespace hagane {

enum class SparseLayout : uint8_t { Coo, Csr };

/// A tensor of which only some elements are stored. It is made of ordinary tensors, so gradients flow to its values,
/// and compiled functions can take and give it.
class SparseTensor {
 public:
  SparseTensor() = default;

  SparseLayout layout() const { return std::get<0>(parts_); }
  const Sizes& sizes() const { return std::get<1>(parts_); }
  /// One for each stored element. Those at the same place add up.
  const Tensor& values() const { return std::get<2>(parts_); }
  Size nnz() const { return values().size(0); }

  /// [dimensions, nnz], of a COO tensor.
  Tensor indices(Location where = Location::current()) const;
  /// Of a CSR tensor: where each row starts among the values, and then their number; and the column of each.
  Tensor crow_indices(Location where = Location::current()) const;
  Tensor col_indices(Location where = Location::current()) const;

  Tensor to_dense(Location where = Location::current()) const;
  /// As COO.
  SparseTensor to_sparse(Location where = Location::current()) const;
  /// This and `coalesce` find out how many places differ, which is a graph break.
  SparseTensor to_sparse_csr(Location where = Location::current()) const;
  /// As COO, in row-major order and with no place twice.
  SparseTensor coalesce(Location where = Location::current()) const;
  /// The transposed matrix, as COO.
  SparseTensor t(Location where = Location::current()) const;
  SparseTensor to(Device device, Location where = Location::current()) const;

 private:
  friend struct detail::Parts;
  friend SparseTensor sparse_coo_tensor(const Tensor&, const Tensor&, const Sizes&, Location);
  friend SparseTensor sparse_csr_tensor(const Tensor&, const Tensor&, const Tensor&, const Sizes&, Location);

  std::tuple<SparseLayout, Sizes, Tensor, Tensor, Tensor>
      parts_;  // the values, the indices or columns, the rows' starts
};

/// An index out of range is an error of the op that meets it.
SparseTensor sparse_coo_tensor(const Tensor& indices, const Tensor& values, const Sizes& sizes,
                               Location where = Location::current());
SparseTensor sparse_csr_tensor(const Tensor& crow_indices, const Tensor& col_indices, const Tensor& values,
                               const Sizes& sizes, Location where = Location::current());

/// The elements that are not zero. Counting them is a graph break.
SparseTensor to_sparse(const Tensor& dense, Location where = Location::current());
SparseTensor to_sparse_csr(const Tensor& dense, Location where = Location::current());

/// Of a sparse matrix and a dense matrix or vector. Time and memory grow with the stored elements alone, backward too.
Tensor matmul(const SparseTensor& sparse, const Tensor& dense, Location where = Location::current());
Tensor matmul(const Tensor& dense, const SparseTensor& sparse, Location where = Location::current());

}  // namespace hagane
