#include "runtime/distributed/channel.h"

#include <xxhash.h>

namespace hagane::runtime::distributed {

void Channel::advance() {
  while (!queue_.empty() && network_->is_idle()) {
    Transfer& transfer = *queue_.front();
    switch (state_) {
      case State::Idle: vote(transfer); break;
      case State::Voting: count_votes(transfer); break;
      case State::Moving: move(transfer); break;
      case State::Disputing: report_dispute(transfer);
    }
  }
}

/// The maximum of a number and that of its complement match only if all ranks have the same.
void Channel::vote(const Transfer& transfer) {
  const auto hash = [&](size_t piece, int64_t seed) {
    const std::string text = transfer.describe(piece);
    return static_cast<int64_t>(XXH3_64bits_withSeed(text.data(), text.size(), seed));
  };
  const int64_t first = hash(begin_, 0);
  int64_t all = first;
  for (size_t piece = begin_ + 1; piece < transfer.pieces.size(); ++piece) all = hash(piece, all);
  votes_ = {first, ~first, all, ~all};
  network_->maximum(votes_);
  state_ = State::Voting;
  ++rounds;
}

void Channel::count_votes(const Transfer& transfer) {
  if (votes_[0] == ~votes_[1]) {
    end_ = votes_[2] == ~votes_[3] ? transfer.pieces.size() : begin_ + 1;
    state_ = State::Moving;
    return;
  }
  std::string text = transfer.describe(begin_);
  if (!transfer.origin.file.empty()) text += " at " + ir::place(transfer.origin);
  statements_.assign(network_->size(), {});
  text.copy(statements_[network_->rank()].data(), sizeof(Statement) - 1);
  network_->gather(statements_.data(), sizeof(Statement));
  state_ = State::Disputing;
}

void Channel::move(Transfer& transfer) {
  if (!transfer.advance(*network_, begin_, end_)) return;
  state_ = State::Idle;
  begin_ = end_;
  if (begin_ < transfer.pieces.size()) return;
  begin_ = 0;
  transfer.has_ended = true;
  queue_.pop_front();
}

void Channel::report_dispute(const Transfer& transfer) const {
  const auto what = [](const Statement& statement) {
    const std::string_view text = statement.data();
    return text.substr(0, text.find(" at "));
  };
  size_t other = 1;
  while (other + 1 < statements_.size() && what(statements_[other]) == what(statements_[0])) ++other;
  const auto averages_a_gradient = [&](const Statement& statement) {
    return what(statement).find("(avg) of the model's") != std::string_view::npos;
  };
  const bool may_be_unused = averages_a_gradient(statements_[0]) || averages_a_gradient(statements_[other]);
  ir::fail({transfer.origin.op}, "the ranks disagree about the next collective: rank 0 has {}, but rank {} has {}{}",
           statements_[0].data(), other, statements_[other].data(),
           may_be_unused ? "; if they use different parameters, set find_unused_parameters" : "");
}

}  // namespace hagane::runtime::distributed
