#pragma once

#include <array>
#include <cstddef>

#include "runtime/cuda/driver.h"

/// The part of NCCL that Hagane calls, declared here so that building needs no CUDA headers.
namespace hagane::runtime::cuda::nccl {

using Communicator = struct OpaqueCommunicator*;

struct UniqueId {
  std::array<char, 128> bytes;
};

enum class Type : int { Int8, UInt8, Int32, Int64 = 4, Float16 = 6, Float32, Float64, BFloat16 };
enum class Operation : int { Sum, Product, Max, Min, Avg };

/// X(our name, the library's, parameters).
// clang-format off
#define HAGANE_NCCL_FUNCTIONS(X)                                                                                     \
  X(unique_id, ncclGetUniqueId, (UniqueId* id))                                                                      \
  X(connect, ncclCommInitRank, (Communicator* made, int ranks, UniqueId id, int rank))                               \
  X(async_error, ncclCommGetAsyncError, (Communicator among, Result* failure))                                       \
  X(begin_group, ncclGroupStart, ())                                                                                 \
  X(end_group, ncclGroupEnd, ())                                                                                     \
  X(all_reduce, ncclAllReduce, (const void* from, void* to, size_t count, Type type, Operation operation,            \
                                Communicator among, StreamHandle stream))                                            \
  X(reduce_scatter, ncclReduceScatter, (const void* from, void* to, size_t share, Type type, Operation operation,    \
                                        Communicator among, StreamHandle stream))                                    \
  X(all_gather, ncclAllGather, (const void* from, void* to, size_t share, Type type, Communicator among,             \
                                StreamHandle stream))                                                                \
  X(broadcast, ncclBroadcast, (const void* from, void* to, size_t count, Type type, int root, Communicator among,    \
                               StreamHandle stream))
// clang-format on

[[noreturn]] void report_error(const char* function, Result result);

struct Api {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HAGANE_DECLARE(member, symbol, parameters) CheckedFunction<Result parameters, report_error> member{#symbol};
  HAGANE_NCCL_FUNCTIONS(HAGANE_DECLARE)
#undef HAGANE_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)
  const char* (*error_text)(Result result) = nullptr;
};

/// Loads libnccl, or the file that HAGANE_NCCL names. An Error says what is missing.
const Api& api();

}  // namespace hagane::runtime::cuda::nccl
