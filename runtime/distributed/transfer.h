#pragma once

#include <memory>

#include "ir/collective.h"
#include "ir/external.h"
#include "runtime/distributed/network.h"

namespace hagane::runtime::distributed {

/// A bucket of collectives between its start and its wait. It works on a copy of the operands, so nothing that the
/// program does meanwhile, not even throwing, can disturb it.
class Transfer {
 public:
  struct Piece {
    DType dtype;
    ir::Sizes sizes;  // of the operand
    int64_t count;    // of its elements
    int64_t share;    // how many elements a shard has

    int64_t bytes() const { return count * element_size(dtype); }
    int64_t share_bytes() const { return share * element_size(dtype); }
  };

  /// Throws an Error unless the operands suit the collective.
  Transfer(ir::Collective described, const ir::ExternalCall& start, const Network& network, bool on_gpu);
  virtual ~Transfer() = default;
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  /// Takes those pieces one step further, while the network is idle. True once it has nothing more to do for them.
  virtual bool advance(Network& network, size_t begin, size_t end) = 0;
  /// Writes the results, and zeros into the tokens after them.
  void deliver(const ir::ExternalCall& wait);

  /// All that ranks must agree on: "all_reduce(sum) of f32[3, 4]". A barrier has no pieces, and is described by 0.
  std::string describe(size_t piece) const;

  const ir::Collective collective;
  const ir::Origin origin;
  const int rank;
  const int ranks;
  const bool on_gpu;
  std::vector<Piece> pieces;
  bool is_farewell = false;  // the barrier with which a rank leaves
  bool has_ended = false;

 protected:
  virtual void write_results(const ir::ExternalCall& wait) = 0;
};

int64_t bytes_of(const ir::ExternalBuffer& buffer);

/// Each rank reduces one shard, in the order of the ranks, so no bit of a result depends on the buckets.
std::shared_ptr<Transfer> transfer_on_host(ir::Collective collective, const ir::ExternalCall& start,
                                           const Network& network);
/// It has ended once NCCL has queued it, on a stream of its own.
std::shared_ptr<Transfer> transfer_on_gpu(ir::Collective collective, const ir::ExternalCall& start,
                                          const Network& network);

}  // namespace hagane::runtime::distributed
