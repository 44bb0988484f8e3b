// NCCL's collectives among all ranks of a job, through MPI and the stand-in's driver. A result is only queued on its
// stream, so a reader that does not wait for it gets stale data. It reduces float32 alone.
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>

extern "C" {
int cuStreamSynchronize(void* stream);
int cuMemHostAlloc(void** address, size_t bytes, unsigned flags);
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream);
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream);
}

namespace {

using UniqueId = std::array<char, 128>;

constexpr UniqueId kId = {"stand-in"};
constexpr int kInvalidArgument = 4;
constexpr int kRemoteError = 6;
constexpr int kUInt8 = 1;
constexpr int kFloat32 = 7;
constexpr int kSum = 0;
constexpr int kAvg = 4;

int ranks = 0;

int exchange(const void* from, size_t from_bytes, void* to, size_t to_bytes, void* stream, const auto& communicate) {
  void* sent = nullptr;
  void* received = nullptr;
  const bool works = cuMemHostAlloc(&sent, from_bytes, 0) == 0 && cuMemHostAlloc(&received, to_bytes, 0) == 0 &&
                     cuMemcpyDtoHAsync_v2(sent, from, from_bytes, stream) == 0 && cuStreamSynchronize(stream) == 0 &&
                     communicate(sent, received) == MPI_SUCCESS &&
                     cuMemcpyHtoDAsync_v2(to, received, to_bytes, stream) == 0;
  return works ? 0 : kInvalidArgument;
}

int reduce(const void* from, void* to, int count, bool scatters, int type, int operation, void* stream) {
  if (type != kFloat32 || (operation != kSum && operation != kAvg)) return kInvalidArgument;
  const size_t bytes = count * sizeof(float);
  return exchange(from, scatters ? ranks * bytes : bytes, to, bytes, stream, [&](void* sent, void* received) {
    const int result = (scatters ? MPI_Reduce_scatter_block : MPI_Allreduce)(sent, received, count, MPI_FLOAT, MPI_SUM,
                                                                             MPI_COMM_WORLD);
    for (int i = 0; i < count && operation == kAvg; ++i) static_cast<float*>(received)[i] /= static_cast<float>(ranks);
    return result;
  });
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int result) { return result == kRemoteError ? "remote error" : "invalid argument"; }
int ncclGroupStart() { return 0; }
int ncclGroupEnd() { return 0; }

int ncclGetUniqueId(UniqueId* id) {
  *id = kId;
  return 0;
}

int ncclCommInitRank(void** made, int count, UniqueId id, int /*rank*/) {
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  *made = &ranks;
  return id == kId && count == ranks ? 0 : kInvalidArgument;
}

int ncclCommGetAsyncError(void* /*among*/, int* failure) {
  *failure = std::getenv("STAND_IN_NCCL_FAILS") != nullptr ? kRemoteError : 0;
  return 0;
}

int ncclAllReduce(const void* from, void* to, size_t count, int type, int operation, void* /*among*/, void* stream) {
  return reduce(from, to, static_cast<int>(count), false, type, operation, stream);
}

int ncclReduceScatter(const void* from, void* to, size_t share, int type, int operation, void* /*among*/,
                      void* stream) {
  return reduce(from, to, static_cast<int>(share), true, type, operation, stream);
}

int ncclAllGather(const void* from, void* to, size_t share, int type, void* /*among*/, void* stream) {
  if (type != kUInt8) return kInvalidArgument;
  return exchange(from, share, to, ranks * share, stream,
                  [count = static_cast<int>(share)](void* sent, void* received) {
                    return MPI_Allgather(sent, count, MPI_BYTE, received, count, MPI_BYTE, MPI_COMM_WORLD);
                  });
}

int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, void* /*among*/, void* stream) {
  if (type != kUInt8) return kInvalidArgument;
  return exchange(from, count, to, count, stream, [&](void* sent, void* received) {
    std::copy_n(static_cast<char*>(sent), count, static_cast<char*>(received));
    return MPI_Bcast(received, static_cast<int>(count), MPI_BYTE, root, MPI_COMM_WORLD);
  });
}
}
// NOLINTEND(readability-identifier-naming)
