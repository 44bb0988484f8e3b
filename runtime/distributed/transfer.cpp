#include "runtime/distributed/transfer.h"

#include <numeric>

namespace hagane::runtime::distributed {
namespace {

using Kind = ir::Collective::Kind;

int64_t count_of(const ir::ExternalBuffer& buffer) {
  return std::accumulate(buffer.sizes.begin(), buffer.sizes.end(), int64_t{1}, std::multiplies());
}

int64_t share_of(int64_t count, int ranks) { return (count + ranks - 1) / ranks; }

}  // namespace

int64_t bytes_of(const ir::ExternalBuffer& buffer) { return count_of(buffer) * element_size(buffer.dtype); }

Transfer::Transfer(ir::Collective described, const ir::ExternalCall& start, const Network& network, bool on_gpu)
    : collective(std::move(described)),
      origin(start.origin),
      rank(network.rank()),
      ranks(network.size()),
      on_gpu(on_gpu) {
  const size_t tensors = collective.tags.size();
  if (tensors > start.operands.size() || (tensors == 0) != (collective.kind == Kind::Barrier) ||
      collective.root >= ranks)
    fail(origin, "the operands do not suit {} among {} ranks", to_string(collective), ranks);
  for (const ir::ExternalBuffer& operand : std::span(start.operands).first(tensors)) {
    const int64_t count = count_of(operand);
    pieces.push_back(
        {operand.dtype, operand.sizes, count, collective.kind == Kind::AllGather ? count : share_of(count, ranks)});
  }
}

void Transfer::deliver(const ir::ExternalCall& wait) {
  const auto suits = [&](const Piece& piece, const ir::ExternalBuffer& result) {
    if (result.dtype != piece.dtype) return false;
    if (collective.kind == Kind::AllGather) return share_of(count_of(result), ranks) == piece.share;
    return count_of(result) == (collective.kind == Kind::ReduceScatter ? piece.share : piece.count);
  };
  if (wait.results.size() < pieces.size() || !std::equal(pieces.begin(), pieces.end(), wait.results.begin(), suits))
    fail(origin, "the results do not suit {} among {} ranks", to_string(collective), ranks);
  write_results(wait);
}

std::string Transfer::describe(size_t piece) const {
  if (pieces.empty()) return is_farewell ? "ended" : to_string(collective);
  const int64_t tag = collective.tags[piece];
  return fmt::format("{} of {}{}{}{}", to_string(collective),
                     tag > 0 ? fmt::format("the model's tensor {}, ", tag) : "", pieces[piece].dtype,
                     ir::to_string(pieces[piece].sizes), on_gpu ? " on a GPU" : "");
}

}  // namespace hagane::runtime::distributed
