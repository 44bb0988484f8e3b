#include "codegen/lower/gpu/library_matmul.h"

#include <algorithm>

#include "codegen/lower/gpu/sweep.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using ir::Op;
using Matrix = runtime::cuda::Matmul::Matrix;

/// The stride of the axes taken as one, if they can be. Their part is taken out of `index`.
std::optional<Expr> take_stride(const Kernel& kernel, Expr& index, const AxisList& axes) {
  if (axes.empty()) return 0;
  const std::optional<Expr> stride = stride_of(index, axes.back());
  if (!stride || stride->has_variables() || !prove_le(0, *stride)) return std::nullopt;
  Expr flat = 0;
  for (const int axis : axes) flat = flat * kernel.axes[axis].extent + kernel.variable(axis);
  index = index - *stride * flat;
  return stride;
}

/// What an access goes through, if that is a batch of matrices by strides.
std::optional<Matrix> as_strided(const Kernel& kernel, int buffer, Expr index, const AxisList& batch,
                                 const AxisList& rows, const AxisList& columns) {
  const auto batch_stride = take_stride(kernel, index, batch);
  const auto row_stride = take_stride(kernel, index, rows);
  const auto column_stride = take_stride(kernel, index, columns);
  if (!batch_stride || !row_stride || !column_stride || index.has_variables()) return std::nullopt;
  return Matrix{buffer, kernel.buffers[buffer], index, *row_stride, *column_stride, *batch_stride};
}

/// Likewise if its rows or its columns also lie together, and do not overlap.
std::optional<Matrix> as_matrix(const Kernel& kernel, int buffer, const Expr& index, const AxisList& batch,
                                const AxisList& rows, const AxisList& columns) {
  auto matrix = as_strided(kernel, buffer, index, batch, rows, columns);
  if (!matrix) return std::nullopt;
  const bool by_rows = matrix->column_stride == 1 && prove_le(count(kernel, columns), matrix->row_stride);
  const bool by_columns = matrix->row_stride == 1 && prove_le(count(kernel, rows), matrix->column_stride);
  return by_rows || by_columns ? matrix : std::nullopt;
}

bool is_aligned(const Matrix& matrix) {
  const Expr& leading = matrix.column_stride == 1 ? matrix.row_stride : matrix.column_stride;
  return std::ranges::all_of(std::array{matrix.offset, leading, matrix.batch_stride}, [&](const Expr& elements) {
    return divide_exactly(elements * element_size(matrix.dtype), ir::loop::kWidestAccess).has_value();
  });
}

/// The position of the `op` that is the only use of a value.
std::optional<int> only_use(const Kernel& kernel, int value, Op op) {
  const auto uses = [&](const Instruction& it) { return std::ranges::count(it.operands, value) > 0; };
  if (std::ranges::count_if(kernel.body, uses) != 1 || std::ranges::count(kernel.stores, value, &ir::Store::value) > 0)
    return std::nullopt;
  const auto user = std::ranges::find_if(kernel.body, uses);
  if (user->kind != Instruction::Kind::Apply || user->op != op) return std::nullopt;
  return static_cast<int>(user - kernel.body.begin());
}

/// The position of `value` rounded to `dtype`, if nothing else needs it.
std::optional<int> rounded(const Kernel& kernel, int value, DType dtype) {
  if (kernel.body[value].dtype == dtype) return value;
  const auto cast = only_use(kernel, value, Op::Cast);
  return cast && kernel.body[*cast].dtype == dtype ? cast : std::nullopt;
}

/// The row that the Add at `sum` adds to the product.
std::optional<Matrix> as_bias(const Kernel& kernel, const Product& product, int sum) {
  const std::vector<int>& terms = kernel.body[sum].operands;
  const Instruction* term = &kernel.body[terms[terms[0] == product.dot ? 1 : 0]];
  if (term->kind == Instruction::Kind::Apply && term->op == Op::Cast) term = &kernel.body[term->operands[0]];
  if (term->kind != Instruction::Kind::Load || term->dtype != product.staged) return std::nullopt;
  const auto row = as_strided(kernel, term->buffer, term->index, {}, {}, product.columns.axes);
  return row && row->column_stride == 1 && is_aligned(*row) ? row : std::nullopt;
}

}  // namespace

std::optional<LibraryMatmul> as_library_matmul(const Kernel& kernel, const Product& product, const Target& target) {
  const auto factor = [&](const Factor& side, const AxisList& rows, const AxisList& columns) -> std::optional<Matrix> {
    const Instruction& load = kernel.body[side.value];
    if (load.kind != Instruction::Kind::Load || load.dtype != product.staged || !side.guards.empty())
      return std::nullopt;
    return as_matrix(kernel, load.buffer, load.index, product.batch, rows, columns);
  };
  const auto a = factor(product.rows, product.rows.axes, product.depth);
  const auto b = factor(product.columns, product.depth, product.columns.axes);
  if (!target.has_blas || !is_floating_point(product.staged) || !a || !b) return std::nullopt;

  runtime::cuda::Matmul call = {.batches = count(kernel, product.batch),
                                .rows = count(kernel, product.rows.axes),
                                .columns = count(kernel, product.columns.axes),
                                .depth = count(kernel, product.depth),
                                .a = *a,
                                .b = *b,
                                .result = {},
                                .tf32 = target.tf32 && product.staged == DType::Float32};
  int value = rounded(kernel, product.dot, product.staged).value_or(product.dot);
  if (const auto sum = only_use(kernel, product.dot, Op::Add); sum && product.staged != DType::Float64) {
    const auto result = rounded(kernel, *sum, product.staged);
    if (result) call.bias = as_bias(kernel, product, *sum);
    if (call.bias) value = *result;
  }

  const ir::Store& store = kernel.stores.front();
  const auto place =
      as_matrix(kernel, store.buffer, store.index, product.batch, product.rows.axes, product.columns.axes);
  const bool is_complete = kernel.stores.size() == 1 && store.value == value && place && place->column_stride == 1;
  call.result =
      is_complete ? *place : Matrix{-1, kernel.body[value].dtype, 0, call.columns, 1, call.rows * call.columns};
  return LibraryMatmul{call, value, is_complete, is_aligned(*a) && is_aligned(*b) && is_aligned(call.result)};
}

void lower_library_matmul(const Kernel& kernel, const Product& product, LibraryMatmul matmul, Lowering& lowering) {
  Matrix& result = matmul.call.result;
  if (!matmul.is_complete)
    result.buffer = lowering.add_temporary(result.dtype, matmul.call.batches * result.batch_stride);
  lowering.add(matmul.call);
  if (!matmul.is_complete)
    lower_sweep(epilogue_of(kernel, product, matmul.value, result.buffer, 1, lowering.buffers()), lowering);
}

}  // namespace hagane::codegen::gpu
