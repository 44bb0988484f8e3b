// NCCL works in place on a copy of each piece, with room for all its shards. Events order its stream after the copies
// in, and before the copies out, so the host never waits for a GPU.

#include <map>

#include "runtime/allocator.h"
#include "runtime/cuda/allocator.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/nccl_api.h"
#include "runtime/distributed/transfer.h"
#include "runtime/distributed/watchdog.h"

namespace hagane::runtime::distributed {
namespace {

namespace nccl = cuda::nccl;
using Kind = ir::Collective::Kind;
using Reduction = ir::Collective::Reduction;

struct Link {
  nccl::Communicator communicator = nullptr;
  int device = 0;
};

Link& link_of(const Network& network) {
  static auto& links = *new std::map<const Network*, Link>;
  return links[&network];
}

/// All groups share it, since collectives that run side by side on one GPU can deadlock.
const cuda::Stream& stream_for_nccl(const cuda::Device& device) {
  static auto& streams = *new std::map<int, cuda::OwnedStream>;
  return streams.try_emplace(device.index, device).first->second.get();
}

nccl::Type type_of(DType dtype, const ir::Origin& origin) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8: return nccl::Type::UInt8;
    case DType::Int8: return nccl::Type::Int8;
    case DType::Int32: return nccl::Type::Int32;
    case DType::Int64: return nccl::Type::Int64;
    case DType::Float16: return nccl::Type::Float16;
    case DType::BFloat16: return nccl::Type::BFloat16;
    case DType::Float32: return nccl::Type::Float32;
    case DType::Float64: return nccl::Type::Float64;
    default: fail(origin, "NCCL cannot reduce {}", dtype);
  }
}

nccl::Operation operation_of(Reduction reduction, DType dtype) {
  switch (reduction) {
    case Reduction::Sum: return dtype == DType::Bool ? nccl::Operation::Max : nccl::Operation::Sum;
    case Reduction::Avg: return nccl::Operation::Avg;
    case Reduction::Product: return nccl::Operation::Product;
    case Reduction::Min: return nccl::Operation::Min;
    default: return nccl::Operation::Max;
  }
}

cuda::Stream stream_of(const ir::ExternalCall& call) {
  const std::optional<int> device = cuda::device_of(call.results.back().data);
  if (!device) fail(call.origin, "a collective on a GPU is given memory of the host");
  return {cuda::Device::at(*device), static_cast<cuda::StreamHandle>(call.stream)};
}

void watch_queued_work(const std::string& what, nccl::Communicator communicator, const cuda::Stream& stream) {
  const auto end = std::make_shared<cuda::Event>(stream.device);
  end->record(stream);
  watch(what, [end, communicator] {
    if (!end->is_pending()) return true;
    cuda::Result failure = cuda::kSuccess;
    nccl::api().async_error(communicator, &failure);
    if (failure != cuda::kSuccess) nccl::report_error("NCCL", failure);
    return false;
  });
}

class GpuTransfer : public Transfer {
 public:
  GpuTransfer(ir::Collective described, const ir::ExternalCall& start, const Network& network)
      : Transfer(std::move(described), start, network, true), stream_(stream_of(start)) {
    if (stream_.is_capturing()) fail(origin, "a collective cannot be part of a CUDA graph; use the default mode");
    nccl::api();
    for (const Piece& piece : pieces) {
      if (collective.reduces()) type_of(piece.dtype, origin);
      offsets_.push_back(offsets_.back() + align_up(ranks * piece.share_bytes()));
    }
    memory_ = cuda::Allocation(stream_, offsets_.back(), origin);
    for (size_t i = 0; i < pieces.size(); ++i) {
      const int64_t bytes = pieces[i].bytes();
      copy_on_device(collective.kind == Kind::AllGather ? own_shard(i) : whole(i), start.operands[i].data, bytes,
                     stream_);
      if (collective.kind == Kind::ReduceScatter)
        fill_with_zeros(whole(i) + bytes, ranks * pieces[i].share_bytes() - bytes, stream_);
    }
    event_.record(stream_);
  }

  bool advance(Network& network, size_t begin, size_t end) override {
    if (pieces.empty()) return true;
    const cuda::DeviceScope scope(stream_.device);
    Link& link = link_of(network);
    if (link.communicator == nullptr && !id_) {
      id_.emplace();
      if (rank == 0) nccl::api().unique_id(&*id_);
      network.broadcast(0, &*id_, sizeof(nccl::UniqueId));
      return false;
    }
    if (link.communicator == nullptr) {
      run_watched("for NCCL to connect", [&] { nccl::api().connect(&link.communicator, ranks, *id_, rank); });
      link.device = stream_.device.index;
    }
    if (link.device != stream_.device.index)
      fail(origin, "this rank has joined the group with cuda:{}, and not cuda:{}", link.device, stream_.device.index);

    const cuda::Stream& side = stream_for_nccl(stream_.device);
    if (begin == 0) event_.hold_back(side);
    // NCCL connects to a peer when it first needs to, and that blocks.
    const std::string what = "for NCCL's " + describe(begin);
    run_watched(what, [&] {
      nccl::api().begin_group();
      for (size_t i = begin; i < end; ++i) enqueue(i, link.communicator, side.handle);
      nccl::api().end_group();
    });
    event_.record(side);
    watch_queued_work(what, link.communicator, side);
    return true;
  }

 private:
  std::byte* whole(size_t piece) const { return memory_.data() + offsets_[piece]; }
  std::byte* own_shard(size_t piece) const { return whole(piece) + rank * pieces[piece].share_bytes(); }

  void enqueue(size_t i, nccl::Communicator among, cuda::StreamHandle side) const {
    const nccl::Api& api = nccl::api();
    const Piece& piece = pieces[i];
    if (collective.kind == Kind::Broadcast)
      return api.broadcast(whole(i), whole(i), piece.bytes(), nccl::Type::UInt8, collective.root, among, side);
    if (collective.kind == Kind::AllGather)
      return api.all_gather(own_shard(i), whole(i), piece.share_bytes(), nccl::Type::UInt8, among, side);
    const nccl::Type type = type_of(piece.dtype, origin);
    const nccl::Operation operation = operation_of(collective.reduction, piece.dtype);
    if (collective.kind == Kind::AllReduce)
      return api.all_reduce(whole(i), whole(i), piece.count, type, operation, among, side);
    api.reduce_scatter(whole(i), own_shard(i), piece.share, type, operation, among, side);
  }

  void write_results(const ir::ExternalCall& wait) override {
    event_.hold_back(stream_);
    for (size_t i = 0; i < wait.results.size(); ++i) {
      const ir::ExternalBuffer& result = wait.results[i];
      if (i >= pieces.size()) {
        fill_with_zeros(result.data, bytes_of(result), stream_);
      } else {
        copy_on_device(result.data, collective.kind == Kind::ReduceScatter ? own_shard(i) : whole(i), bytes_of(result),
                       stream_);
      }
    }
  }

  cuda::Stream stream_;  // the program's
  cuda::Event event_{stream_.device};
  std::vector<int64_t> offsets_ = {0};
  cuda::Allocation memory_;
  std::optional<nccl::UniqueId> id_;  // if it is the group's first on a GPU
};

}  // namespace

std::shared_ptr<Transfer> transfer_on_gpu(ir::Collective collective, const ir::ExternalCall& start,
                                          const Network& network) {
  return std::make_shared<GpuTransfer>(std::move(collective), start, network);
}

}  // namespace hagane::runtime::distributed
