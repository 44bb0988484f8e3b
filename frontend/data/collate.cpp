#include "frontend/data/collate.h"

#include <hagane/ops.h>

#include <algorithm>

#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

/// A new tensor on the CPU that nobody else knows of yet, so its rows can be written at leisure.
struct Rows {
  Rows(DType dtype, const Sizes& sizes) {
    tensor = tensor_from_bytes(dtype, sizes, [&](std::span<std::byte> bytes) {
      data = bytes.data();
      row_bytes = std::ssize(bytes) / sizes.vec().front();
    });
  }

  void set(int64_t row, const std::byte* source) const { std::copy_n(source, row_bytes, data + row * row_bytes); }

  Tensor tensor;
  std::byte* data = nullptr;
  int64_t row_bytes = 0;
};

Tensor settled(Tensor tensor) {
  synchronize();
  return tensor;
}

void require_alike(const std::vector<Tensor>& first, const std::vector<Tensor>& other, int64_t index) {
  if (other.empty()) fail("example {} has no tensors", index);
  if (other.size() != first.size())
    fail("example {} has {} tensors, but the first of its batch has {}", index, other.size(), first.size());
  for (size_t i = 0; i < first.size(); ++i) {
    if (!other[i].defined()) fail("tensor {} of example {} is undefined", i, index);
    if (type_of(other[i]) == type_of(first[i])) continue;
    fail("tensor {} of example {} is {}, but that of the first of its batch is {}", i, index, describe(other[i]),
         describe(first[i]));
  }
}

}  // namespace

Tensor take_rows(const Tensor& tensor, std::span<const int64_t> rows, Location where) {
  std::optional<OpScope> scope(std::in_place, "DataLoader", where);
  if (tensor.is_cuda()) {
    const Tensor indices = hagane::tensor(std::vector(rows.begin(), rows.end()));
    return settled(index_select(tensor, 0, indices.to(tensor.device())));
  }
  const std::byte* source = nullptr;
  with_bytes(tensor, [&](std::span<const std::byte> bytes) { source = bytes.data(); });
  const std::shared_ptr<Memory> kept_alive = impl_of(tensor).storage->memory;
  std::vector<int64_t> sizes = tensor.sizes().vec();
  sizes.front() = std::ssize(rows);
  const Rows batch(tensor.dtype(), sizes);
  scope.reset();
  for (int64_t i = 0; i < std::ssize(rows); ++i) batch.set(i, source + rows[i] * batch.row_bytes);
  return batch.tensor;
}

std::vector<Tensor> stack_examples(const std::function<std::vector<Tensor>(int64_t)>& example,
                                   std::span<const int64_t> indices, Location where) {
  std::vector<Tensor> first;
  std::vector<Rows> stacks;
  for (int64_t row = 0; row < std::ssize(indices); ++row) {
    const std::vector<Tensor> tensors = example(indices[row]);
    const OpScope scope("DataLoader", where);
    if (row == 0) first = tensors;
    require_alike(first, tensors, indices[row]);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (row == 0) {
        std::vector<int64_t> sizes = tensors[i].sizes().vec();
        sizes.insert(sizes.begin(), std::ssize(indices));
        stacks.emplace_back(tensors[i].dtype(), sizes);
      }
      with_bytes(tensors[i], [&](std::span<const std::byte> bytes) { stacks[i].set(row, bytes.data()); });
    }
  }
  const OpScope scope("DataLoader", where);
  std::vector<Tensor> batch;
  for (size_t i = 0; i < stacks.size(); ++i)
    batch.push_back(first[i].is_cuda() ? settled(stacks[i].tensor.to(first[i].device())) : stacks[i].tensor);
  return batch;
}

}  // namespace hagane::detail
