// What Hagane declares of NVIDIA's libraries, against their own headers, where those are installed.

#if __has_include(<cublasLt.h>)

#include <cublasLt.h>
#include <cuda.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "runtime/cuda/blas_api.h"
#include "runtime/cuda/nccl_api.h"
#include "tests/catch.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace hagane::runtime::cuda {
namespace {

template <class T>
concept Complete = requires { sizeof(T); };

/// Whether they go in the same registers, and point to as many bytes.
template <class Ours, class Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using OurTarget = std::remove_pointer_t<Ours>;
    using TheirTarget = std::remove_pointer_t<Theirs>;
    if constexpr (Complete<OurTarget> && Complete<TheirTarget>) return passes_alike<OurTarget, TheirTarget>();
    return true;
  } else {
    return sizeof(Ours) == sizeof(Theirs) &&  // NOLINT(bugprone-sizeof-expression)
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class... Ours, class TheirResult, class... Theirs>
constexpr bool calls_alike(Result (* /*ours*/)(Ours...), TheirResult (* /*theirs*/)(Theirs...)) {
  return passes_alike<Result, TheirResult>() && (passes_alike<Ours, Theirs>() && ...);
}

/// A header renames a function when it gets a new version. That of cuEventElapsedTime needs CUDA 12.8.
bool is_current(std::string_view name, std::string_view renamed) {
  return name == renamed || name == "cuEventElapsedTime";
}

#define TEXT_OF(word) #word
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_FUNCTION(member, symbol, parameters)                                                     \
  CHECK(calls_alike(std::add_pointer_t<Result parameters>(), std::add_pointer_t<decltype(symbol)>())); \
  CHECK(is_current(#symbol, TEXT_OF(symbol)));
// NOLINTEND(bugprone-macro-parentheses)
#define CHECK_VALUE(ours, theirs) CHECK(static_cast<int64_t>(ours) == static_cast<int64_t>(theirs))

TEST_CASE("the driver is declared as cuda.h has it") {
  HAGANE_CUDA_DRIVER_FUNCTIONS(CHECK_FUNCTION)
  CHECK_VALUE(kSuccess, CUDA_SUCCESS);
  CHECK_VALUE(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_VALUE(DeviceAttribute::MaxBlocks, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  CHECK_VALUE(DeviceAttribute::Multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  CHECK_VALUE(DeviceAttribute::CapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  CHECK_VALUE(DeviceAttribute::CapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  CHECK_VALUE(DeviceAttribute::MaxSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  CHECK_VALUE(kFunctionMaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  CHECK_VALUE(kPointerMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  CHECK_VALUE(kPointerDeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  CHECK_VALUE(kMemoryTypeHost, CU_MEMORYTYPE_HOST);
  CHECK_VALUE(kHostAllocPortable, CU_MEMHOSTALLOC_PORTABLE);
  CHECK_VALUE(kHostAllocDeviceMap, CU_MEMHOSTALLOC_DEVICEMAP);
  CHECK_VALUE(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
  CHECK_VALUE(kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
  CHECK_VALUE(kCaptureModeThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  CHECK_VALUE(kCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  CHECK_VALUE(kLaunchMayStartEarly, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  CHECK_VALUE(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  CHECK_VALUE(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  CHECK_VALUE(offsetof(LaunchConfiguration, threads), offsetof(CUlaunchConfig, blockDimX));
  CHECK_VALUE(offsetof(LaunchConfiguration, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  CHECK_VALUE(offsetof(LaunchConfiguration, stream), offsetof(CUlaunchConfig, hStream));
  CHECK_VALUE(offsetof(LaunchConfiguration, attributes), offsetof(CUlaunchConfig, attrs));
  CHECK_VALUE(offsetof(LaunchConfiguration, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

TEST_CASE("cuBLASLt is declared as cublasLt.h has it") {
  using namespace lt;
  HAGANE_CUBLASLT_FUNCTIONS(CHECK_FUNCTION)
  CHECK_VALUE(Data::Float16, CUDA_R_16F);
  CHECK_VALUE(Data::BFloat16, CUDA_R_16BF);
  CHECK_VALUE(Data::Float32, CUDA_R_32F);
  CHECK_VALUE(Data::Float64, CUDA_R_64F);
  CHECK_VALUE(Compute::Float32, CUBLAS_COMPUTE_32F);
  CHECK_VALUE(Compute::Float64, CUBLAS_COMPUTE_64F);
  CHECK_VALUE(Compute::TensorFloat32, CUBLAS_COMPUTE_32F_FAST_TF32);
  CHECK_VALUE(OperationAttribute::TransposeA, CUBLASLT_MATMUL_DESC_TRANSA);
  CHECK_VALUE(OperationAttribute::TransposeB, CUBLASLT_MATMUL_DESC_TRANSB);
  CHECK_VALUE(OperationAttribute::Epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE);
  CHECK_VALUE(OperationAttribute::BiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  CHECK_VALUE(LayoutAttribute::Batches, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  CHECK_VALUE(LayoutAttribute::BatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  CHECK_VALUE(PreferenceAttribute::WorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  CHECK_VALUE(PreferenceAttribute::ReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  CHECK_VALUE(PreferenceAttribute::AlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  CHECK_VALUE(PreferenceAttribute::AlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  CHECK_VALUE(PreferenceAttribute::AlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
  CHECK_VALUE(PreferenceAttribute::AlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
  CHECK_VALUE(kEpilogueBias, CUBLASLT_EPILOGUE_BIAS);
  CHECK_VALUE(kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  CHECK_VALUE(true, CUBLAS_OP_T);
  CHECK_VALUE(offsetof(Candidate, workspace_bytes), offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
}

#ifdef NCCL_MAJOR
TEST_CASE("NCCL is declared as nccl.h has it") {
  using namespace nccl;
  HAGANE_NCCL_FUNCTIONS(CHECK_FUNCTION)
  CHECK_VALUE(Type::Int8, ncclInt8);
  CHECK_VALUE(Type::UInt8, ncclUint8);
  CHECK_VALUE(Type::Int32, ncclInt32);
  CHECK_VALUE(Type::Int64, ncclInt64);
  CHECK_VALUE(Type::Float16, ncclFloat16);
  CHECK_VALUE(Type::BFloat16, ncclBfloat16);
  CHECK_VALUE(Type::Float32, ncclFloat32);
  CHECK_VALUE(Type::Float64, ncclFloat64);
  CHECK_VALUE(Operation::Sum, ncclSum);
  CHECK_VALUE(Operation::Product, ncclProd);
  CHECK_VALUE(Operation::Max, ncclMax);
  CHECK_VALUE(Operation::Min, ncclMin);
  CHECK_VALUE(Operation::Avg, ncclAvg);
}
#endif

}  // namespace
}  // namespace hagane::runtime::cuda

#endif
