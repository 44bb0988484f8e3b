#include "codegen/lower/gpu/attention_schedule.h"

#include <algorithm>
#include <array>
#include <bit>

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using Matrices = std::vector<Attention::Matrix>;

/// What can be expected to stay in the L2 cache.
constexpr int64_t kCachedBytes = 16 << 20;
constexpr int64_t kMostParts = 32;

class Scheduler {
 public:
  Scheduler(const Attention& attention, Pass pass, const Lowering& lowering)
      : attention_(attention), lowering_(lowering), target_(lowering.target()) {
    const Matrices of_queries = {attention.q, attention.g};
    const Matrices of_keys = {attention.k, attention.v};
    schedule_.pass = pass;
    schedule_.owned = pass == Pass::KeyGradients ? of_keys : of_queries;
    schedule_.passed = pass == Pass::KeyGradients ? of_queries : of_keys;
    if (pass == Pass::Forward) schedule_.owned.pop_back();
    schedule_.tf32 = target_.tf32;
  }

  WalkSchedule run() && {
    const bool narrow = ir::is_half(attention_.dtype);
    const int widest = std::max(attention_.padded_columns(attention_.q), attention_.padded_columns(attention_.v));
    const bool plenty = blocks(128) >= 2 * target_.multiprocessors;
    schedule_.bands = decide("bands", narrow && plenty && schedule_.pass == Pass::Forward ? 2 : 1, {1, 2});
    schedule_.warps = decide("warps", 4, {2, 4, 8});
    schedule_.tile = decide("tile", narrow && widest <= 64 ? 64 : 32, {16, 32, 64, 128});
    while (shared_bytes() > target_.shared_bytes) (schedule_.tile > kBandRows ? schedule_.tile : schedule_.warps) /= 2;
    schedule_.in_registers = decide("registers", narrow && widest <= 64 && schedule_.bands == 1 ? 1 : 0, {0, 1}) != 0;
    if (attention_.causal) {
      const int64_t passed = estimate(attention_.batches() * passed_rows()) * row_bytes(schedule_.passed);
      schedule_.by_length = decide("by_length", passed <= kCachedBytes ? 1 : 0, {0, 1}) != 0;
    } else if (schedule_.pass == Pass::Forward && owned_rows().is_constant()) {
      split_walks();
    }
    return std::move(schedule_);
  }

 private:
  int decide(std::string_view what, int64_t preferred, std::vector<int64_t> options) const {
    constexpr std::array kPasses = {"", "dq_", "dkv_"};
    const std::string name = fmt::format("{}{}", kPasses.at(static_cast<size_t>(schedule_.pass)), what);
    return static_cast<int>(lowering_.decider().decide(name, preferred, std::move(options)));
  }

  int64_t estimate(const Expr& size) const { return std::max<int64_t>(evaluate(size, lowering_.hints()), 1); }
  const Expr& owned_rows() const { return attention_.extent(schedule_.owned[0].rows); }
  const Expr& passed_rows() const { return attention_.extent(schedule_.passed[0].rows); }
  int64_t blocks(int rows) const { return estimate(attention_.batches() * ceil_div(owned_rows(), rows)); }

  int64_t row_bytes(const Matrices& matrices) const {
    int64_t columns = 0;
    for (const Attention::Matrix& matrix : matrices) columns += attention_.padded_columns(matrix);
    return columns * element_size(attention_.dtype);
  }

  /// With two stages of what passes by, and of a query's two statistics.
  int64_t shared_bytes() const {
    return schedule_.rows() * row_bytes(schedule_.owned) + 2 * schedule_.tile * (row_bytes(schedule_.passed) + 8);
  }

  /// A few queries against a long cache would leave most of the GPU idle.
  void split_walks() {
    constexpr int64_t kShortestSplitWalk = 8;
    const int64_t steps = estimate(ceil_div(passed_rows(), schedule_.tile));
    const int64_t idle = 2 * target_.multiprocessors / blocks(schedule_.rows());
    if (steps < kShortestSplitWalk || idle < 2) return;
    const auto parts = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min({idle, steps / 2, kMostParts})));
    schedule_.parts = decide("parts", idle < 4 ? 1 : parts, {1, parts / 2, parts, 2 * parts});
  }

  const Attention& attention_;
  const Lowering& lowering_;
  const Target& target_;
  WalkSchedule schedule_ = {};
};

}  // namespace

Attention::Attention(const ir::Kernel& source)
    : kernel(&source),
      query(static_cast<int>(source.axes.size()) - 4),
      key(query + 1),
      depth(query + 2),
      width(query + 3) {
  for (int axis = 0; axis < query; ++axis) batch.push_back(axis);
  const ir::Instruction& attend = source.body[source.stores.front().value];
  causal = attend.causal;
  backward = attend.op == ir::Op::AttentionBackward;
  auto operand = attend.operands.begin();
  if (backward) {
    g = {*operand++, query, width};
    out = {*operand++, query, width};
    log_sum_exp = *operand++;
  }
  q = {*operand++, query, depth};
  k = {*operand++, key, depth};
  v = {*operand++, key, width};
  scale = *operand++;
  if (operand != attend.operands.end()) bias = *operand;
  dtype = source.body[q.value].dtype;
}

int Attention::padded_columns(const Matrix& matrix) const {
  return static_cast<int>(ceil_div(extent(matrix.columns), kBandRows).constant()) * kBandRows;
}

const ir::Store* Attention::store_of(int result) const {
  const auto found = std::ranges::find(
      kernel->stores, result, [&](const ir::Store& store) { return kernel->body[store.value].literal.integer(); });
  return found == kernel->stores.end() ? nullptr : &*found;
}

WalkSchedule schedule_walk(const Attention& attention, Pass pass, const Lowering& lowering) {
  return Scheduler(attention, pass, lowering).run();
}

}  // namespace hagane::codegen::gpu
