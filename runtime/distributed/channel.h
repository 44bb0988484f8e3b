#pragma once

#include <deque>

#include "runtime/distributed/transfer.h"

namespace hagane::runtime::distributed {

/// The transfers of one process group, which go one at a time. Before each, the ranks vote on what they have next. If
/// all have the same bucket, that goes whole; if only its first piece is the same, that goes alone; and otherwise every
/// rank throws. So ranks that have compiled differently still meet, and MPI never sees sizes that differ.
class Channel {
 public:
  explicit Channel(std::unique_ptr<Network> network) : network_(std::move(network)) {}

  Network& network() { return *network_; }
  void add(std::shared_ptr<Transfer> transfer) { queue_.push_back(std::move(transfer)); }
  /// Does all that it can without waiting.
  void advance();

  bool is_idle() const { return queue_.empty(); }
  /// Whether it waits for other ranks to arrive, and not for data.
  bool is_voting() const { return state_ == State::Voting; }

  int64_t rounds = 0;  // how many votes there have been

 private:
  enum class State : uint8_t { Idle, Voting, Moving, Disputing };
  using Statement = std::array<char, 512>;

  void vote(const Transfer& transfer);
  void count_votes(const Transfer& transfer);
  void move(Transfer& transfer);
  [[noreturn]] void report_dispute(const Transfer& transfer) const;

  std::unique_ptr<Network> network_;
  std::deque<std::shared_ptr<Transfer>> queue_;
  State state_ = State::Idle;
  size_t begin_ = 0;  // the pieces of the first transfer that are at hand
  size_t end_ = 0;
  std::array<int64_t, 4> votes_ = {};
  std::vector<Statement> statements_;  // what each rank has next
};

}  // namespace hagane::runtime::distributed
