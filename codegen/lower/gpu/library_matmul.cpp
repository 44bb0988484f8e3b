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
  std::optional<Expr> stride = stride_of(index, axes.back());
  if (!stride || stride->has_variables() || !prove_le(0, *stride)) return std::nullopt;
  index = index - *stride * flat_index(kernel, axes);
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

Matrix temporary(DType dtype, const Expr& rows, const Expr& columns, bool by_rows) {
  const int lanes = ir::loop::kWidestAccess / element_size(dtype);
  const Expr leading = ceil_div(by_rows ? columns : rows, lanes) * lanes;
  return {-1, dtype, 0, by_rows ? leading : 1, by_rows ? 1 : leading, leading * (by_rows ? rows : columns)};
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
  if (!target.has_blas || !is_floating_point(product.staged)) return std::nullopt;
  const bool tf32 = target.tf32 && product.staged == DType::Float32;
  const auto suits = [&](const std::optional<Matrix>& matrix) {
    return matrix && (is_aligned(*matrix) || !(tf32 || ir::is_half(product.staged)));
  };
  const auto factor = [&](const Factor& side, const AxisList& rows, const AxisList& columns, bool by_rows) {
    const Instruction& load = kernel.body[side.value];
    if (load.kind == Instruction::Kind::Load && load.dtype == product.staged && side.guards.empty()) {
      const auto matrix = as_matrix(kernel, load.buffer, load.index, product.batch, rows, columns);
      if (suits(matrix)) return *matrix;
    }
    return temporary(product.staged, count(kernel, rows), count(kernel, columns), by_rows);
  };
  runtime::cuda::Matmul call = {
      .batches = count(kernel, product.batch),
      .rows = count(kernel, product.rows.axes),
      .columns = count(kernel, product.columns.axes),
      .depth = count(kernel, product.depth),
      .a = factor(product.rows, product.rows.axes, product.depth, product.rows.along_depth),
      .b = factor(product.columns, product.depth, product.columns.axes, !product.columns.along_depth),
      .result = {},
      .tf32 = tf32};
  int value = rounded(kernel, product.dot, product.staged).value_or(product.dot);
  if (const auto sum = only_use(kernel, product.dot, Op::Add); sum && product.staged != DType::Float64) {
    const auto result = rounded(kernel, *sum, product.staged);
    if (result) call.bias = as_bias(kernel, product, *sum);
    if (call.bias) value = *result;
  }

  const ir::Store& store = kernel.stores.front();
  const auto place =
      as_matrix(kernel, store.buffer, store.index, product.batch, product.rows.axes, product.columns.axes);
  const bool is_complete =
      kernel.stores.size() == 1 && store.value == value && suits(place) && place->column_stride == 1;
  call.result = is_complete ? *place : temporary(kernel.body[value].dtype, call.rows, call.columns, true);
  return LibraryMatmul{call, value};
}

void lower_library_matmul(const Kernel& kernel, const Product& product, LibraryMatmul matmul, Lowering& lowering) {
  runtime::cuda::Matmul& call = matmul.call;
  const auto allocate = [&](Matrix& matrix, const AxisList& rows, const AxisList& columns) {
    matrix.buffer = lowering.add_temporary(matrix.dtype, call.batches * matrix.batch_stride);
    return flat_index(kernel, product.batch) * matrix.batch_stride + flat_index(kernel, rows) * matrix.row_stride +
           flat_index(kernel, columns) * matrix.column_stride;
  };
  const auto provide = [&](Matrix& matrix, const Factor& factor, const AxisList& rows, const AxisList& columns) {
    if (matrix.buffer >= 0) return;
    const Expr index = allocate(matrix, rows, columns);
    lower_sweep(copy_of(kernel, product, factor, matrix.buffer, index, lowering.buffers()), lowering);
  };
  provide(call.a, product.rows, product.rows.axes, product.depth);
  provide(call.b, product.columns, product.depth, product.columns.axes);
  if (call.result.buffer >= 0) return lowering.add(call);
  const Expr index = allocate(call.result, product.rows.axes, product.columns.axes);
  lowering.add(call);
  lower_sweep(epilogue_of(kernel, product, matmul.value, {call.result.buffer, index}, lowering.buffers()), lowering);
}

}  // namespace hagane::codegen::gpu
