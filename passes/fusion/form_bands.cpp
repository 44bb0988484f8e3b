#include "passes/fusion/form_bands.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/position.h"
#include "passes/fusion/causal_mask.h"
#include "passes/fusion/kernel_builder.h"
#include "passes/fusion/matrix_chain.h"
#include "passes/fusion/partial_sums.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using Member = MatrixChain::Member;

constexpr int64_t kUsualBlockRows = 96;
constexpr int64_t kMostBlockRows = 128;
constexpr int64_t kFewestBlockRows = 48;
constexpr int64_t kFewestPieces = 8;
constexpr int64_t kSmallestPiece = 1 << 11;  // scores
constexpr int64_t kEnoughStrands = 16;       // over all batches
/// The first block of a strand skips no keys, since it starts their sums.
constexpr int64_t kShortestStrand = 4;
/// With fewer keys for each element of a query, the matrices are no larger than a hidden layer.
constexpr int64_t kLeastGrowth = 8;
constexpr int64_t kLine = 64;
/// Kernels from a chain's first member to its last, all of which have to be looked at.
constexpr int kLongestSpread = 4096;

/// A block that divides the rows spares the kernels their ragged edges.
Expr block_rows(const Expr& queries) {
  if (!queries.is_constant()) return kUsualBlockRows;
  if (queries.constant() <= kMostBlockRows) return queries;
  for (int64_t rows = kMostBlockRows; rows >= kFewestBlockRows; --rows) {
    if (queries.constant() % rows == 0) return rows;
  }
  return kUsualBlockRows;
}

/// The part of a chain that one piece is.
struct Piece {
  Expr batch;
  Expr first_row;
  Expr rows;
  Expr keys;
  Expr pitch;  // from one row of its matrices to the next
};

Kernel for_piece(const Kernel& kernel, const Member& member, const MatrixChain& chain, const Piece& piece) {
  const int query = member.rows.back();
  ir::Shape batch_shape;
  for (const int axis : member.rows) batch_shape.push_back(kernel.axes[axis].extent);
  batch_shape.back() = divide_exactly(batch_shape.back(), chain.queries).value_or(1);
  const ir::Position batch = ir::unflatten(piece.batch, batch_shape);

  std::vector<ir::Axis> axes;
  std::vector<Expr> variables;
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    const auto row = std::ranges::find(member.rows, axis);
    variables.push_back(row == member.rows.end() ? 0 : batch[row - member.rows.begin()]);
    if (row != member.rows.end() && axis != query) continue;
    axes.push_back(kernel.axes[axis]);
    if (axis == query || axis == member.key) axes.back().extent = axis == query ? piece.rows : piece.keys;
    const Expr variable = Expr::variable(static_cast<int>(axes.size()) - 1, axes.back().extent);
    variables.back() = axis == query ? variables.back() * chain.queries + piece.first_row + variable : variable;
  }
  const Expr within =
      (variables[query] - batch.back() * chain.queries - piece.first_row) * piece.pitch + variables[member.key];

  KernelBuilder builder(kernel.kind, std::move(axes));
  KernelCopier(kernel, std::move(variables), builder).everything();
  Kernel cut = std::move(builder).finish();
  for_each_access(cut, [&](auto& access) {
    if (chain.holds(access.buffer)) access.index = within;
  });
  cut.serial = true;
  return cut;
}

class Bander {
 public:
  explicit Bander(KernelGraph& graph)
      : graph_(graph), uses_(graph), first_symbol_(static_cast<int>(graph.hints.size())) {
    for (int id = 0; id < std::ssize(graph.kernels); ++id) turns_.push_back({.place = id, .kernel = id});
  }

  void run() {
    for (int id = 0; id < std::ssize(graph_.kernels); ++id) {
      const std::optional<MatrixChain> chain = find_matrix_chain(graph_, uses_, id);
      if (chain && pays(*chain) && gather(*chain)) form(*chain);
    }
    for (const Turn& turn : turns_) ordered_.emplace(turn, std::move(graph_.kernels[turn.kernel]));
    graph_.kernels.clear();
    for (auto& [turn, fused] : ordered_) graph_.kernels.push_back(std::move(fused));
  }

 private:
  /// When a kernel is to run. A band runs in the place of its last member.
  struct Turn {
    int place;
    bool follows_band = false;
    int kernel;

    auto operator<=>(const Turn&) const = default;
  };

  Kernel& kernel(int id) { return graph_.kernels[id].kernel; }

  bool pays(const MatrixChain& chain) {
    const Member& first = chain.members.front();
    const Kernel& seed = kernel(first.kernel);
    const auto dot = std::ranges::find(seed.body, Instruction::Kind::Dot, &Instruction::kind);
    const ir::Dependence dependence(seed);
    // With one query in each batch the rows are the batches, and a block of them has nothing in common.
    const ir::AxisSet shared = dependence.axes(dot->operands[0]) & dependence.axes(dot->operands[1]);
    if ((shared & ir::axis_bit(first.rows.back())) != 0) return false;

    const bool is_batched = first.rows.size() > 1;
    const auto reduces = [&](const Member& it) { return kernel(it.kernel).kind == Kernel::Kind::Reduction; };
    if (!is_batched && std::ranges::none_of(chain.members, reduces) &&
        graph_.estimate(chain.keys) < kLeastGrowth * graph_.estimate(seed, inner_axes(seed)))
      return false;
    const int64_t scores = graph_.estimate(chain.batches * chain.queries * chain.keys);
    const int64_t piece = graph_.estimate(min(block_rows(chain.queries), chain.queries) * chain.keys);
    const bool may_grow = !chain.queries.is_constant() && !chain.keys.is_constant();
    return scores > 0 && (piece >= kSmallestPiece || (may_grow && is_batched)) && scores / piece >= kFewestPieces;
  }

  /// Whether the member leaves its epilogue until after the band: a sum over several blocks is not complete before,
  /// and writes in place are planned for whole kernels.
  bool finishes_later(const MatrixChain& chain, const Member& member) {
    const auto is_plain = [&](const ir::Store& store) { return uses_.is_plain(graph_, store.buffer); };
    return (member.sums_queries && block_rows(chain.queries) != chain.queries) ||
           !std::ranges::all_of(kernel(member.kernel).stores, is_plain);
  }

  /// Makes the members neighbours, and lets what needs their results wait. Changes nothing if that cannot be done.
  bool gather(const MatrixChain& chain) {
    const int last = chain.members.back().kernel;
    if (last - chain.members.front().kernel > kLongestSpread) return false;
    std::set<int> late;  // buffers that are complete only after the band
    std::vector<Turn> moved;
    for (int id = chain.members.front().kernel; id <= last; ++id) {
      const auto member = std::ranges::find(chain.members, id, &Member::kernel);
      const bool is_member = member != chain.members.end();
      const std::vector<int> reads =
          is_member && finishes_later(chain, *member) ? multiplied_buffers(kernel(id)) : graph_.reads(kernel(id));
      const bool waits = std::ranges::any_of(reads, [&](int buffer) { return late.contains(buffer); });
      if (!is_member && !waits) continue;
      // A kernel that writes an input has been put after those that can fail.
      if ((is_member && waits) || turns_[id].place != id || kernel(id).serial || kernel(id).fallible()) return false;
      for (const ir::Store& store : kernel(id).stores) {
        if (!chain.holds(store.buffer)) late.insert(store.buffer);
      }
      moved.push_back({.place = last, .follows_band = !is_member, .kernel = id});
    }
    for (const Turn& turn : moved) turns_[turn.kernel] = turn;
    return true;
  }

  /// Gives each matrix its place in a piece's memory, where it can that of one whose last reader writes it.
  Expr place_matrices(const MatrixChain& chain, const Expr& elements) {
    Expr bytes = 0;
    for (const Member& member : chain.members) {
      std::vector<int> spent = graph_.reads(kernel(member.kernel));
      std::erase_if(spent, [&](int it) { return !chain.holds(it) || uses_.readers[it].back() != member.kernel; });
      for (const ir::Store& store : kernel(member.kernel).stores) {
        if (!chain.holds(store.buffer)) continue;
        Buffer& matrix = graph_.buffers[store.buffer];
        if (!spent.empty() && graph_.buffers[spent.back()].dtype == matrix.dtype) {
          matrix.band_offset = graph_.buffers[spent.back()].band_offset;
          spent.pop_back();
        } else {
          matrix.band_offset = bytes;
          bytes += elements * element_size(matrix.dtype);
        }
      }
    }
    return bytes;
  }

  void form(const MatrixChain& chain) {
    const Expr height = block_rows(chain.queries);
    const Expr blocks = ceil_div(chain.queries, height);
    const Expr block = blocks == 1 ? 0 : Expr::symbol(first_symbol_ + 1);
    const bool ragged = !divide_exactly(chain.queries, height);
    const int64_t wanted = (kEnoughStrands - 1) / graph_.estimate(chain.batches) + 1;
    const Expr strands = chain.sums_queries() ? min(wanted, ceil_div(blocks, kShortestStrand)) : blocks;
    const Strand strand = {.number = wanted == 1 ? 0 : mod(block, strands),
                           .count = strands,
                           .blocks_before = floor_div(blocks - 1 - block, wanted == 1 ? 1 : strands)};

    // The spare line keeps rows of a power of two from sharing their cache sets.
    Piece piece = {.batch = Expr::symbol(first_symbol_),
                   .first_row = block * height,
                   .rows = ragged ? min(height, chain.queries - block * height) : height,
                   .keys = chain.keys,
                   .pitch = (ceil_div(chain.keys, kLine) * 4 + 1) * (kLine / 4)};
    if (const auto diagonal = find_causal_diagonal(graph_, chain); diagonal && prove_le(0, *diagonal)) {
      Expr visible = (block + 1) * height + *diagonal;
      bool fits = !ragged && prove_le(chain.queries + *diagonal, chain.keys);
      const bool starts_with_all = (wanted == 1 || strands == 1) && prove_le(chain.keys, chain.queries + *diagonal);
      if (chain.sums_queries() && !starts_with_all) {
        visible += chain.keys * max(block + strands + 1 - blocks, 0);
        fits = false;
      }
      piece.keys = fits ? visible : min(visible, chain.keys);
    }

    graph_.kernels[chain.members.front().kernel].band = {
        .kernels = static_cast<int>(chain.members.size()),
        .first_symbol = first_symbol_,
        .batches = chain.batches,
        .blocks = blocks,
        .strands = strands,
        .bytes = place_matrices(chain, ceil_div(height * piece.pitch, kLine) * kLine)};
    for (const Member& member : chain.members) {
      if (finishes_later(chain, member)) postpone_epilogue(member.kernel, member.sums_queries ? strand : Strand());
      kernel(member.kernel) = for_piece(kernel(member.kernel), member, chain, piece);
    }
    graph_.hints.resize(first_symbol_ + 2);
  }

  /// The epilogue takes the member's place among the kernels that wait for the band.
  void postpone_epilogue(int id, const Strand& strand) {
    auto [sums, epilogue] = split_off_epilogue(graph_, kernel(id), strand);
    kernel(id) = std::move(sums);
    ordered_[{.place = turns_[id].place, .follows_band = true, .kernel = id}] = {std::move(epilogue)};
  }

  KernelGraph& graph_;
  BufferUses uses_;
  int first_symbol_;
  std::vector<Turn> turns_;
  std::map<Turn, FusedKernel> ordered_;
};

}  // namespace

void form_bands(KernelGraph& graph) { Bander(graph).run(); }

}  // namespace hagane::passes
