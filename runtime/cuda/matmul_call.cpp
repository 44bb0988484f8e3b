#include "runtime/cuda/matmul_call.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "runtime/cuda/blas_api.h"
#include "runtime/cuda/per_device.h"

namespace hagane::runtime::cuda {
namespace {

constexpr int64_t kBufferAlignment = 16;
constexpr size_t kMaxPlans = 4096;

/// A column-major matrix as it lies in memory.
struct Stored {
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  bool is_transposed;  // for the product
  uint32_t alignment;

  auto operator<=>(const Stored&) const = default;
};

/// All that decides the algorithm. A row-major matrix is the column-major one of its transpose, so cuBLASLt is asked
/// for the transposed result, with the factors swapped.
struct Problem {
  int64_t batches;
  Stored first;
  Stored second;
  Stored result;
  bool has_bias;
  bool tf32;

  auto operator<=>(const Problem&) const = default;
};

int64_t offset_bytes(const Matmul::Matrix& matrix, std::span<const int64_t> symbols) {
  return evaluate(matrix.offset, symbols) * element_size(matrix.dtype);
}

uint32_t alignment_of(int64_t bytes) { return 1U << std::countr_zero<uint64_t>(bytes | kBufferAlignment); }

Stored transpose_of(const Matmul::Matrix& matrix, int64_t rows, int64_t columns, int64_t batches,
                    std::span<const int64_t> symbols) {
  // The stride of an axis of one element is free, but cuBLASLt checks it all the same.
  const int64_t row_stride = evaluate(matrix.row_stride, symbols);
  const int64_t column_stride = evaluate(matrix.column_stride, symbols);
  const bool by_rows = (column_stride == 1 || columns == 1) && (row_stride >= columns || rows == 1);
  const int64_t inner = by_rows ? columns : rows;
  const int64_t outer = by_rows ? rows : columns;
  const int64_t leading = outer == 1 ? inner : by_rows ? row_stride : column_stride;
  const int64_t batch_stride = batches == 1 ? 0 : evaluate(matrix.batch_stride, symbols);
  const uint32_t alignment = alignment_of(offset_bytes(matrix, symbols) | batch_stride * element_size(matrix.dtype));
  return {matrix.dtype, inner, outer, std::max<int64_t>(leading, 1), batch_stride, !by_rows, alignment};
}

Problem problem_of(const Matmul& matmul, std::span<const int64_t> symbols) {
  const int64_t batches = evaluate(matmul.batches, symbols);
  const int64_t rows = evaluate(matmul.rows, symbols);
  const int64_t columns = evaluate(matmul.columns, symbols);
  const int64_t depth = evaluate(matmul.depth, symbols);
  if (std::max({batches, rows, columns, depth}) > INT32_MAX)
    ir::fail({.op = "matmul"}, "{} x [{}, {}] by [{}, {}] is too large for cuBLASLt", batches, rows, depth, depth,
             columns);
  Problem problem = {.batches = batches,
                     .first = transpose_of(matmul.b, depth, columns, batches, symbols),
                     .second = transpose_of(matmul.a, rows, depth, batches, symbols),
                     .result = transpose_of(matmul.result, rows, columns, batches, symbols),
                     .has_bias = matmul.bias.has_value(),
                     .tf32 = matmul.tf32 && matmul.a.dtype == DType::Float32};
  ir::ensure(!problem.result.is_transposed, "the result of a library matmul is not row-major");
  if (matmul.bias)
    problem.result.alignment = std::min(problem.result.alignment, alignment_of(offset_bytes(*matmul.bias, symbols)));
  return problem;
}

lt::Data data_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return lt::Data::Float16;
    case DType::BFloat16: return lt::Data::BFloat16;
    case DType::Float32: return lt::Data::Float32;
    case DType::Float64: return lt::Data::Float64;
    default: ir::internal_error("a library matmul is not of floats");
  }
}

/// One of cuBLASLt's descriptors, which are plain memory on the host.
template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Result (*)(Pointer)>;

template <class Setter, class Pointer, class Attribute, class Value>
void set(const Setter& setter, const Pointer& descriptor, Attribute attribute, Value value) {
  setter(descriptor.get(), attribute, &value, sizeof(value));
}

Owned<lt::Layout> make_layout(const Stored& matrix, int64_t batches) {
  const lt::Api& api = lt::api();
  lt::Layout created = nullptr;
  api.layout_create(&created, data_type(matrix.dtype), matrix.rows, matrix.columns, matrix.leading);
  Owned<lt::Layout> layout(created, api.layout_destroy.unchecked);
  if (batches == 1) return layout;
  set(api.layout_set, layout, lt::LayoutAttribute::Batches, static_cast<int32_t>(batches));
  set(api.layout_set, layout, lt::LayoutAttribute::BatchStride, matrix.batch_stride);
  return layout;
}

Owned<lt::Operation> make_operation(const Problem& problem) {
  const lt::Api& api = lt::api();
  const bool is_double = problem.result.dtype == DType::Float64;
  const lt::Compute in_floats = problem.tf32 ? lt::Compute::TensorFloat32 : lt::Compute::Float32;
  lt::Operation created = nullptr;
  api.operation_create(&created, is_double ? lt::Compute::Float64 : in_floats,
                       is_double ? lt::Data::Float64 : lt::Data::Float32);
  Owned<lt::Operation> operation(created, api.operation_destroy.unchecked);
  set(api.operation_set, operation, lt::OperationAttribute::TransposeA, int32_t{problem.first.is_transposed});
  set(api.operation_set, operation, lt::OperationAttribute::TransposeB, int32_t{problem.second.is_transposed});
  if (problem.has_bias) set(api.operation_set, operation, lt::OperationAttribute::Epilogue, lt::kEpilogueBias);
  return operation;
}

Owned<lt::Preference> make_preference(const Problem& problem) {
  using Attribute = lt::PreferenceAttribute;
  const lt::Api& api = lt::api();
  lt::Preference created = nullptr;
  api.preference_create(&created);
  Owned<lt::Preference> preference(created, api.preference_destroy.unchecked);
  set(api.preference_set, preference, Attribute::WorkspaceBytes, uint64_t{MatmulCall::kWorkspaceBytes});
  // The other ways to split a sum round its parts to the result's dtype.
  if (element_size(problem.result.dtype) < 4)
    set(api.preference_set, preference, Attribute::ReductionSchemes, lt::kReduceInComputeType);
  set(api.preference_set, preference, Attribute::AlignmentA, problem.first.alignment);
  set(api.preference_set, preference, Attribute::AlignmentB, problem.second.alignment);
  set(api.preference_set, preference, Attribute::AlignmentC, problem.result.alignment);
  set(api.preference_set, preference, Attribute::AlignmentD, problem.result.alignment);
  return preference;
}

}  // namespace

class MatmulCall::Plan {
 public:
  static std::shared_ptr<Plan> find(const Device& device, const Problem& problem) {
    const DeviceScope scope(device);
    Cache& cache = per_device<Cache>(device.index);
    const std::scoped_lock lock(cache.mutex);
    if (const auto found = cache.plans.find(problem); found != cache.plans.end()) return found->second;
    if (cache.plans.size() == kMaxPlans) cache.plans.clear();
    return cache.plans[problem] = std::make_shared<Plan>(cache.handle, problem);
  }

  Plan(lt::Handle handle, const Problem& problem)
      : handle_(handle),
        is_double_(problem.result.dtype == DType::Float64),
        operation_(make_operation(problem)),
        first_(make_layout(problem.first, problem.batches)),
        second_(make_layout(problem.second, problem.batches)),
        result_(make_layout(problem.result, problem.batches)) {
    // The heuristic looks at the alignment of the bias, and reads none of it.
    if (problem.has_bias) set_bias(reinterpret_cast<void*>(uintptr_t{256} + problem.result.alignment));
    int found = 0;
    lt::api().heuristic(handle, operation_.get(), first_.get(), second_.get(), result_.get(), result_.get(),
                        make_preference(problem).get(), 1, &chosen_, &found);
    if (found == 0) {
      ir::fail({.op = "matmul"}, "cuBLASLt has no algorithm for a result of {}[{}, {}, {}]", problem.result.dtype,
               problem.batches, problem.result.columns, problem.result.rows);
    }
  }

  void run(const Buffers& matrices, void* workspace, StreamHandle stream) {
    static constexpr float kFloats[] = {1, 0};
    static constexpr double kDoubles[] = {1, 0};
    const auto scale = [&](int which) {
      return is_double_ ? static_cast<const void*>(kDoubles + which) : kFloats + which;
    };
    const std::scoped_lock lock(mutex_);
    if (matrices.bias != nullptr) set_bias(matrices.bias);
    lt::api().matmul(handle_, operation_.get(), scale(0), matrices.b, first_.get(), matrices.a, second_.get(), scale(1),
                     matrices.result, result_.get(), matrices.result, result_.get(), &chosen_.algorithm, workspace,
                     kWorkspaceBytes, stream);
  }

 private:
  struct Cache {
    Cache() { lt::api().create(&handle); }

    lt::Handle handle = nullptr;
    std::mutex mutex;
    std::map<Problem, std::shared_ptr<Plan>> plans;
  };

  void set_bias(void* bias) { set(lt::api().operation_set, operation_, lt::OperationAttribute::BiasPointer, bias); }

  lt::Handle handle_;
  bool is_double_;
  std::mutex mutex_;  // the operation holds the address of the bias
  Owned<lt::Operation> operation_;
  Owned<lt::Layout> first_;
  Owned<lt::Layout> second_;
  Owned<lt::Layout> result_;
  lt::Candidate chosen_{};
};

bool MatmulCall::is_empty(const Matmul& matmul, std::span<const int64_t> symbols) {
  return evaluate(matmul.batches, symbols) <= 0 || evaluate(matmul.rows, symbols) <= 0 ||
         evaluate(matmul.columns, symbols) <= 0;
}

MatmulCall::MatmulCall(const Device& device, const Matmul& matmul, std::span<const int64_t> symbols)
    : plan_(Plan::find(device, problem_of(matmul, symbols))),
      offsets_{offset_bytes(matmul.a, symbols), offset_bytes(matmul.b, symbols), offset_bytes(matmul.result, symbols),
               matmul.bias ? offset_bytes(*matmul.bias, symbols) : 0} {}

void MatmulCall::run(const Buffers& buffers, void* workspace, StreamHandle stream) const {
  plan_->run(
      {buffers.a + offsets_[0], buffers.b + offsets_[1], buffers.result + offsets_[2], buffers.bias + offsets_[3]},
      workspace, stream);
}

}  // namespace hagane::runtime::cuda
