#include "tests/frontend/written_kernels.h"

TEST_CASE("sparse tensors have PyTorch's layouts, and convert") {
  const Tensor dense = hg::tensor(std::vector<float>{0, 2, 3, 0, 0, 0, 4, 0, 0}, {3, 3});
  const hg::SparseTensor coo = hg::to_sparse(dense);
  CHECK(values(coo.indices()) == Values{0, 0, 2, 1, 2, 0});
  CHECK(values(coo.values()) == Values{2, 3, 4});
  const hg::SparseTensor csr = coo.to_sparse_csr();
  CHECK(values(csr.crow_indices()) == Values{0, 2, 2, 3});
  CHECK(values(csr.col_indices()) == Values{1, 2, 0});
  const auto densify = BothWays()([](const hg::SparseTensor& sparse) { return sparse.t().to_dense(); });
  for (const hg::SparseTensor& sparse : {coo, csr, csr.to_sparse()}) CHECK(close(densify(sparse), dense.t()));
  CHECK(close(densify(hg::to_sparse_csr(hg::zeros({2, 3}))), hg::zeros({3, 2})));

  const auto repeated = hg::sparse_coo_tensor(hg::tensor({2, 0, 2}).view({1, 3}), hg::tensor({1.0, 2.0, 4.0}), {3});
  CHECK(values(repeated.to_dense()) == Values{2, 0, 5});
  CHECK(values(repeated.coalesce().values()) == Values{2, 5});
}

TEST_CASE("a sparse matmul and its gradients are those of the dense one") { written::check_sparse_products("cpu"); }

TEST_CASE("a sparse matmul never makes the dense matrix") {
  constexpr int64_t kSide = 1'000'000;  // that would take four terabytes
  const Tensor weights = leaf({2, 3});
  const Tensor x = hg::ones({kSide}).requires_grad_();
  const Tensor places = hg::tensor(std::vector<int64_t>{0, kSide - 1, 5, 5}, {2, 2});
  const auto f = BothWays()([&](Tensor t) {
    const hg::SparseTensor matrix = hg::sparse_coo_tensor(places, weights, {kSide, kSide});
    return hg::matmul(matrix, t).square().sum() + hg::matmul(t.unsqueeze(0), matrix).sum();
  });
  f(x).backward();
  CHECK(values(weights.grad()) == Values{5, 7});
  CHECK(x.grad()[5].item<int>() == 26);
}

TEST_CASE("mistakes with sparse tensors are named") {
  const Tensor two = hg::ones({2});
  const auto outside = hg::sparse_coo_tensor(hg::tensor({0, 0, 1, 2}).view({2, 2}), two, {2, 2});
  CHECK_THAT(error_of([&] { values(outside.to_dense()); }), ContainsSubstring("out of range"));
  CHECK_THAT(error_of([&] { values(hg::matmul(outside, two)); }), ContainsSubstring("out of range"));
  const auto descending = hg::sparse_csr_tensor(hg::tensor({0, 3, 2}), hg::tensor({0, 1}), two, {2, 2});
  CHECK_THAT(error_of([&] { values(descending.to_dense()); }), ContainsSubstring("out of range"));
  CHECK_ERROR(hg::matmul(outside, hg::ones({3})), "matmul: cannot multiply a sparse f32[2, 2] by f32[3]");
  CHECK_ERROR(hg::matmul(hg::ones({2, 3}), outside), "matmul: cannot multiply f32[2, 3] by a sparse f32[2, 2]");
  const auto vast = hg::sparse_coo_tensor(outside.indices(), two, {int64_t{1} << 33, int64_t{1} << 33});
  CHECK_THAT(error_of([&] { vast.coalesce(); }), ContainsSubstring("too many elements"));
  CHECK_ERROR(outside.crow_indices(), "crow_indices: needs a CSR tensor; use to_sparse_csr");
}
