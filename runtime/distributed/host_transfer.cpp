// The pieces lie side by side in a matrix with a row for each rank's shards, so that any stretch of them is one message
// to each peer. A reduce-scatter exchanges rows and reduces its own, a gather hands that round, and an all-reduce is
// the one and then the other. A broadcast has a single row.

#include <algorithm>

#include "runtime/allocator.h"
#include "runtime/distributed/reduce.h"
#include "runtime/distributed/transfer.h"

namespace hagane::runtime::distributed {
namespace {

using Kind = ir::Collective::Kind;

constexpr int64_t kWidestElement = 8;

class HostTransfer : public Transfer {
 public:
  HostTransfer(ir::Collective described, const ir::ExternalCall& start, const Network& network)
      : Transfer(std::move(described), start, network, false), rows_(is(Kind::Broadcast) ? 1 : ranks) {
    for (size_t i = 0; i < pieces.size(); ++i)
      columns_.push_back(columns_.back() + (width(i) + kWidestElement - 1) / kWidestElement * kWidestElement);
    matrix_ = Allocation(rows_ * columns_.back(), origin);
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto* const operand = static_cast<const std::byte*>(start.operands[i].data);
      if (is(Kind::AllGather)) {
        fill_cell(rank, i, operand, pieces[i].bytes());
      } else if (!is(Kind::Broadcast) || rank == collective.root) {
        for_each_part(i, pieces[i].bytes(),
                      [&](int row, int64_t offset, int64_t bytes) { fill_cell(row, i, operand + offset, bytes); });
      }
    }
  }

  /// Sends come before receives. Otherwise an early peer has its data under way before it answers our own send, and
  /// the answer waits behind them: the two directions of a link would take turns.
  bool advance(Network& network, size_t begin, size_t end) override {
    if (pieces.empty()) return true;
    const int64_t bytes = columns_[end] - columns_[begin];
    if (phase_ == Phase::Idle && collective.reduces()) {
      received_ = Allocation((ranks - 1) * bytes, origin);
      for_each_peer([&](int peer) { network.send(peer, cell(peer, begin), bytes); });
      for_each_peer([&](int peer) { network.receive(peer, received_from(peer, bytes), bytes); });
      phase_ = Phase::Scattering;
      return false;
    }
    if (phase_ == Phase::Scattering) reduce_own_row(begin, end);
    if (phase_ == Phase::Spreading || is(Kind::ReduceScatter)) {
      phase_ = Phase::Idle;
      return true;
    }
    if (is(Kind::Broadcast)) {
      network.broadcast(collective.root, cell(0, begin), bytes);
    } else {
      for_each_peer([&](int peer) { network.send(peer, cell(rank, begin), bytes); });
      for_each_peer([&](int peer) { network.receive(peer, cell(peer, begin), bytes); });
    }
    phase_ = Phase::Spreading;
    return false;
  }

 private:
  enum class Phase : uint8_t { Idle, Scattering, Spreading };

  bool is(Kind kind) const { return collective.kind == kind; }
  int64_t width(size_t piece) const {
    return is(Kind::Broadcast) ? pieces[piece].bytes() : pieces[piece].share_bytes();
  }
  std::byte* cell(int row, size_t piece) const { return matrix_.data() + row * columns_.back() + columns_[piece]; }
  std::byte* received_from(int peer, int64_t bytes) const {
    return received_.data() + (peer - (peer > rank ? 1 : 0)) * bytes;
  }

  /// Each rank begins with another, so that none is everybody's first.
  void for_each_peer(const auto& visit) const {
    for (int distance = 1; distance < ranks; ++distance) visit((rank + distance) % ranks);
  }

  /// Calls `visit(row, offset, bytes)` for the part of a whole tensor that each row has.
  void for_each_part(size_t piece, int64_t whole_bytes, const auto& visit) const {
    for (int row = 0; row < rows_; ++row) {
      const int64_t offset = std::min(row * width(piece), whole_bytes);
      visit(row, offset, std::min(width(piece), whole_bytes - offset));
    }
  }

  void fill_cell(int row, size_t piece, const std::byte* data, int64_t bytes) {
    std::fill(std::copy_n(data, bytes, cell(row, piece)), cell(row, piece + 1), std::byte{});
  }

  void reduce_own_row(size_t begin, size_t end) {
    std::vector<const std::byte*> sources(ranks);
    for (size_t i = begin; i < end; ++i) {
      sources[rank] = cell(rank, i);
      for_each_peer([&](int peer) {
        sources[peer] = received_from(peer, columns_[end] - columns_[begin]) + (columns_[i] - columns_[begin]);
      });
      reduce(collective.reduction, pieces[i].dtype, sources, pieces[i].share, cell(rank, i));
    }
    received_ = {};
  }

  void write_results(const ir::ExternalCall& wait) override {
    for (size_t i = 0; i < wait.results.size(); ++i) {
      auto* const result = static_cast<std::byte*>(wait.results[i].data);
      const int64_t all = bytes_of(wait.results[i]);
      if (i >= pieces.size()) {
        std::fill_n(result, all, std::byte{});
      } else if (is(Kind::ReduceScatter)) {
        std::copy_n(cell(rank, i), all, result);
      } else {
        for_each_part(
            i, all, [&](int row, int64_t offset, int64_t bytes) { std::copy_n(cell(row, i), bytes, result + offset); });
      }
    }
  }

  int rows_;
  std::vector<int64_t> columns_ = {0};  // where in a row each piece starts, and then the row's length
  Allocation matrix_;
  Allocation received_;  // the peers' parts of this rank's row
  Phase phase_ = Phase::Idle;
};

}  // namespace

std::shared_ptr<Transfer> transfer_on_host(ir::Collective collective, const ir::ExternalCall& start,
                                           const Network& network) {
  return std::make_shared<HostTransfer>(std::move(collective), start, network);
}

}  // namespace hagane::runtime::distributed
