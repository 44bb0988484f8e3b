#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/cuda/driver.h"

/// The part of cuBLASLt that Hagane calls. Its matrices are column-major.
namespace hagane::runtime::cuda::lt {

using Handle = struct OpaqueHandle*;
using Operation = struct OpaqueOperation*;
using Layout = struct OpaqueLayout*;
using Preference = struct OpaquePreference*;

struct Algorithm {
  uint64_t data[8];
};

struct Candidate {
  Algorithm algorithm;
  size_t workspace_bytes;
  int state;
  float waves;
  int reserved[4];
};

enum class Data : int { Float32 = 0, Float64 = 1, Float16 = 2, BFloat16 = 14 };
enum class Compute : int { Float32 = 68, Float64 = 70, TensorFloat32 = 77 };
enum class OperationAttribute : int { TransposeA = 3, TransposeB = 4, Epilogue = 7, BiasPointer = 8 };
enum class LayoutAttribute : int { Batches = 5, BatchStride = 6 };
enum class PreferenceAttribute : int {
  WorkspaceBytes = 1,
  ReductionSchemes = 3,
  AlignmentA = 5,
  AlignmentB = 6,
  AlignmentC = 7,
  AlignmentD = 8,
};

inline constexpr uint32_t kEpilogueBias = 4;
inline constexpr uint32_t kReduceInComputeType = 2;

// clang-format off
#define HAGANE_CUBLASLT_FUNCTIONS(X)                                                                                  \
  X(create, cublasLtCreate, (Handle* handle))                                                                         \
  X(operation_create, cublasLtMatmulDescCreate, (Operation* operation, Compute compute, Data scale))                  \
  X(operation_destroy, cublasLtMatmulDescDestroy, (Operation operation))                                              \
  X(operation_set, cublasLtMatmulDescSetAttribute, (Operation operation, OperationAttribute attribute,                \
                                                    const void* value, size_t bytes))                                 \
  X(layout_create, cublasLtMatrixLayoutCreate, (Layout* layout, Data type, uint64_t rows, uint64_t columns,           \
                                                int64_t leading))                                                     \
  X(layout_destroy, cublasLtMatrixLayoutDestroy, (Layout layout))                                                     \
  X(layout_set, cublasLtMatrixLayoutSetAttribute, (Layout layout, LayoutAttribute attribute, const void* value,       \
                                                   size_t bytes))                                                     \
  X(preference_create, cublasLtMatmulPreferenceCreate, (Preference* preference))                                      \
  X(preference_destroy, cublasLtMatmulPreferenceDestroy, (Preference preference))                                     \
  X(preference_set, cublasLtMatmulPreferenceSetAttribute, (Preference preference, PreferenceAttribute attribute,      \
                                                           const void* value, size_t bytes))                          \
  X(heuristic, cublasLtMatmulAlgoGetHeuristic, (Handle handle, Operation operation, Layout a, Layout b, Layout c,     \
                                                Layout d, Preference preference, int wanted, Candidate* candidates,   \
                                                int* found))                                                          \
  X(matmul, cublasLtMatmul, (Handle handle, Operation operation, const void* alpha, const void* a, Layout a_layout,   \
                             const void* b, Layout b_layout, const void* beta, const void* c, Layout c_layout,        \
                             void* d, Layout d_layout, const Algorithm* algorithm, void* workspace,                   \
                             size_t workspace_bytes, StreamHandle stream))
// clang-format on

[[noreturn]] void report_error(const char* function, Result status);

struct Api {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HAGANE_DECLARE(member, symbol, parameters) CheckedFunction<Result parameters, report_error> member{#symbol};
  HAGANE_CUBLASLT_FUNCTIONS(HAGANE_DECLARE)
#undef HAGANE_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)
  std::string path;
};

/// Loads libcublasLt, or the file that HAGANE_CUBLASLT names. An Error says what is missing.
const Api& api();
bool is_available();

}  // namespace hagane::runtime::cuda::lt
