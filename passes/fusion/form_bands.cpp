#include "passes/fusion/form_bands.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/position.h"
#include "passes/fusion/causal_mask.h"
#include "passes/fusion/kernel_builder.h"
#include "passes/memory/order_kernels.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;

constexpr int64_t kUsualBlockRows = 96;
constexpr int64_t kMostBlockRows = 128;
constexpr int64_t kFewestBlockRows = 48;
constexpr int64_t kFewestPieces = 8;
constexpr int64_t kSmallestPiece = 1 << 11;  // scores
/// Each block goes through all the keys and values again, which pays only if they are narrow.
constexpr int64_t kWidestHead = 256;
constexpr int64_t kLine = 64;

/// How a kernel goes through a dense matrix of scores.
struct Walk {
  int key;                // the axis along a row
  std::vector<int> rows;  // the axes that count the rows, outermost first
};

std::optional<Walk> walk_of(const Kernel& kernel, const Expr& index, const Expr& keys) {
  const auto axis_with = [&](const Expr& stride) {
    int axis = static_cast<int>(kernel.axes.size()) - 1;
    while (axis >= 0 && stride_of(index, axis) != stride) --axis;
    return axis;
  };
  Walk walk = {.key = axis_with(1)};
  if (walk.key < 0 || kernel.axes[walk.key].extent != keys) return std::nullopt;
  Expr rebuilt = kernel.variable(walk.key);
  for (Expr stride = keys; rebuilt != index; stride *= kernel.axes[walk.rows.front()].extent) {
    const int axis = axis_with(stride);
    if (axis < 0 || kernel.axes[axis].inner || walk.rows.size() == kernel.axes.size()) return std::nullopt;
    walk.rows.insert(walk.rows.begin(), axis);
    rebuilt += kernel.variable(axis) * stride;
  }
  return walk.rows.empty() ? std::nullopt : std::optional(std::move(walk));
}

/// The index of the kernel's only access to `buffer`.
std::optional<Expr> sole_load(const Kernel& kernel, int buffer) {
  if (std::ranges::count(kernel.body, buffer, &Instruction::buffer) != 1) return std::nullopt;
  return std::ranges::find(kernel.body, buffer, &Instruction::buffer)->index;
}

/// Whether the contraction multiplies by the elements of `buffer` just as they are.
bool is_factor(const Kernel& contraction, int buffer) {
  const auto dot = std::ranges::find(contraction.body, Instruction::Kind::Dot, &Instruction::kind);
  return std::ranges::any_of(dot->operands, [&](int position) {
    const Instruction& factor = contraction.body[position];
    return (factor.op == ir::Op::Cast ? contraction.body[factor.operands[0]] : factor).buffer == buffer;
  });
}

/// A block that divides the rows spares the kernels their ragged edges.
Expr block_rows(const Expr& queries) {
  if (!queries.is_constant()) return kUsualBlockRows;
  if (queries.constant() <= kMostBlockRows) return queries;
  for (int64_t rows = kMostBlockRows; rows >= kFewestBlockRows; --rows) {
    if (queries.constant() % rows == 0) return rows;
  }
  return kUsualBlockRows;
}

/// Scores, softmax and mixing, with the two matrices between them.
struct Attention {
  std::array<int, 3> kernels;
  std::array<Walk, 3> walks;
  int scores;
  int weights;
  Expr queries;
  Expr keys;
};

/// The part of an Attention that one piece is.
struct Piece {
  Expr batch;
  Expr first_row;
  Expr rows;
  Expr keys;
  Expr pitch;  // from one row of its matrices to the next
};

Kernel for_piece(const Kernel& kernel, const Walk& walk, const Attention& attention, const Piece& piece) {
  const int query = walk.rows.back();
  ir::Shape batch_shape;
  for (const int axis : walk.rows) batch_shape.push_back(kernel.axes[axis].extent);
  batch_shape.back() = divide_exactly(batch_shape.back(), attention.queries).value_or(1);
  const ir::Position batch = ir::unflatten(piece.batch, batch_shape);

  std::vector<ir::Axis> axes;
  std::vector<Expr> variables;
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    const auto row = std::ranges::find(walk.rows, axis);
    variables.push_back(row == walk.rows.end() ? 0 : batch[row - walk.rows.begin()]);
    if (row != walk.rows.end() && axis != query) continue;
    axes.push_back(kernel.axes[axis]);
    if (axis == query || axis == walk.key) axes.back().extent = axis == query ? piece.rows : piece.keys;
    const Expr variable = Expr::variable(static_cast<int>(axes.size()) - 1, axes.back().extent);
    variables.back() = axis == query ? variables.back() * attention.queries + piece.first_row + variable : variable;
  }
  const Expr within =
      (variables[query] - batch.back() * attention.queries - piece.first_row) * piece.pitch + variables[walk.key];

  KernelBuilder builder(kernel.kind, std::move(axes));
  KernelCopier(kernel, std::move(variables), builder).everything();
  Kernel cut = std::move(builder).finish();
  const auto relocate = [&](auto& access) {
    if (access.buffer == attention.scores || access.buffer == attention.weights) access.index = within;
  };
  std::ranges::for_each(cut.body, relocate);
  std::ranges::for_each(cut.stores, relocate);
  cut.serial = true;
  return cut;
}

class Bander {
 public:
  explicit Bander(KernelGraph& graph)
      : graph_(graph),
        destinations_(find_destinations(graph)),
        readers_(graph.buffers.size()),
        first_symbol_(static_cast<int>(graph.hints.size())),
        turns_(graph.kernels.size()) {
    for (int id = 0; id < std::ssize(graph.kernels); ++id) {
      turns_[id] = {id, id};
      for (const int buffer : graph.reads(kernel(id))) readers_[buffer].push_back(id);
    }
  }

  void run() {
    for (int id = 0; id < std::ssize(graph_.kernels); ++id) {
      if (const std::optional<Attention> attention = find_attention(id)) form(*attention);
    }
    std::ranges::sort(turns_);
    std::vector<FusedKernel> ordered;
    for (const auto& [turn, id] : turns_) ordered.push_back(std::move(graph_.kernels[id]));
    graph_.kernels = std::move(ordered);
  }

 private:
  Kernel& kernel(int id) { return graph_.kernels[id].kernel; }

  /// Writes in place are planned for whole kernels, and an error must be the first that a whole kernel would meet.
  bool may_join(int id, Kernel::Kind kind) {
    const auto is_plain = [&](const ir::Store& store) {
      return graph_.buffers[store.buffer].base < 0 && destinations_[store.buffer] < 0;
    };
    return kernel(id).kind == kind && !kernel(id).serial && !kernel(id).fallible() &&
           std::ranges::all_of(kernel(id).stores, is_plain);
  }

  /// The one kernel that needs `buffer`, if it may join a band and is of that kind.
  std::optional<int> sole_reader(int buffer, Kernel::Kind kind) {
    const bool is_private = !graph_.buffers[buffer].escapes() && readers_[buffer].size() == 1;
    return is_private && may_join(readers_[buffer][0], kind) ? std::optional(readers_[buffer][0]) : std::nullopt;
  }

  std::optional<Attention> find_attention(int first) {
    if (!may_join(first, Kernel::Kind::Contraction) || kernel(first).stores.size() != 1) return std::nullopt;
    const ir::Store& scores = kernel(first).stores[0];
    const std::optional<int> middle = sole_reader(scores.buffer, Kernel::Kind::Reduction);
    if (!middle || std::popcount(inner_axes(kernel(*middle))) != 1) return std::nullopt;
    const int key = std::countr_zero(inner_axes(kernel(*middle)));
    const auto weights =
        std::ranges::find_if(kernel(*middle).stores, [&](const ir::Store& it) { return depends_on(it.index, key); });
    if (weights == kernel(*middle).stores.end() || sole_load(kernel(*middle), scores.buffer) != weights->index)
      return std::nullopt;
    const std::optional<int> last = sole_reader(weights->buffer, Kernel::Kind::Contraction);
    const std::optional<Expr> read = last ? sole_load(kernel(*last), weights->buffer) : std::nullopt;
    if (!last || !read) return std::nullopt;

    Attention found = {.kernels = {first, *middle, *last},
                       .scores = scores.buffer,
                       .weights = weights->buffer,
                       .keys = kernel(*middle).axes[key].extent};
    const std::array indices = {scores.index, weights->index, *read};
    for (size_t i = 0; i < indices.size(); ++i) {
      std::optional<Walk> walk = walk_of(kernel(found.kernels.at(i)), indices.at(i), found.keys);
      if (!walk) return std::nullopt;
      found.walks.at(i) = std::move(*walk);
    }
    found.queries = kernel(first).axes[found.walks[0].rows.back()].extent;
    return can_cut(found) && pays(found) ? std::optional(std::move(found)) : std::nullopt;
  }

  bool can_cut(const Attention& attention) {
    for (size_t i = 0; i < attention.kernels.size(); ++i) {
      const Kernel& member = kernel(attention.kernels.at(i));
      const Walk& walk = attention.walks.at(i);
      Expr elements = attention.keys;
      for (const int axis : walk.rows) elements *= member.axes[axis].extent;
      const bool is_whole = elements == graph_.buffers[attention.scores].elements &&
                            elements == graph_.buffers[attention.weights].elements;
      const bool has_more_rows = std::popcount(outer_axes(member)) != std::ssize(walk.rows) + (i == 0 ? 1 : 0);
      if (!is_whole || (i < 2 && has_more_rows) || member.axes[walk.key].inner != (i > 0)) return false;
      if (!divide_exactly(member.axes[walk.rows.back()].extent, attention.queries)) return false;
    }
    // The first two wait for the last, so nothing before that, nor the last itself, may need what else they give.
    return std::ranges::all_of(kernel(attention.kernels[1]).stores, [&](const ir::Store& store) {
      return store.buffer == attention.weights ||
             std::ranges::all_of(readers_[store.buffer], [&](int reader) { return reader > attention.kernels[2]; });
    });
  }

  bool pays(const Attention& attention) {
    const Kernel& first = kernel(attention.kernels[0]);
    const Kernel& last = kernel(attention.kernels[2]);
    const int64_t scores = graph_.estimate(graph_.buffers[attention.scores].elements);
    const int64_t mixed = graph_.estimate(last, outer_axes(last) | inner_axes(last));
    if (scores == 0 || graph_.estimate(first, inner_axes(first)) > kWidestHead || mixed / scores > kWidestHead)
      return false;
    const int64_t piece = graph_.estimate(min(block_rows(attention.queries), attention.queries) * attention.keys);
    const bool may_grow = !attention.queries.is_constant() && !attention.keys.is_constant();
    const bool is_batched = attention.walks[0].rows.size() > 1;
    const auto dot = std::ranges::find(first.body, Instruction::Kind::Dot, &Instruction::kind);
    const ir::Dependence dependence(first);
    const ir::AxisSet shared = dependence.axes(dot->operands[0]) & dependence.axes(dot->operands[1]);
    // With one query in each batch the rows are the batches, and a block of them has nothing in common.
    if ((shared & ir::axis_bit(attention.walks[0].rows.back())) != 0) return false;
    return (piece >= kSmallestPiece || (may_grow && is_batched)) && scores / piece >= kFewestPieces;
  }

  /// How many keys the queries before `end` can see.
  Expr visible_keys(const Attention& attention, const Expr& end, bool may_overhang) {
    const auto [first, middle, last] = attention.kernels;
    const Walk& walk = attention.walks[1];
    if (kernel(middle).axes[walk.rows.back()].extent != attention.queries ||
        !is_factor(kernel(last), attention.weights))
      return attention.keys;
    const std::optional<Expr> diagonal = find_causal_diagonal(kernel(middle), walk.rows.back(), walk.key);
    if (!diagonal || !prove_le(0, *diagonal)) return attention.keys;
    const bool fits = !may_overhang && prove_le(attention.queries + *diagonal, attention.keys);
    return fits ? end + *diagonal : min(end + *diagonal, attention.keys);
  }

  void form(const Attention& attention) {
    const Expr height = block_rows(attention.queries);
    const Expr blocks = ceil_div(attention.queries, height);
    const bool ragged = !divide_exactly(attention.queries, height);
    const Expr first_row = blocks == 1 ? 0 : Expr::symbol(first_symbol_ + 1) * height;
    // The spare line keeps rows of a power of two from sharing their cache sets.
    const Piece piece = {.batch = Expr::symbol(first_symbol_),
                         .first_row = first_row,
                         .rows = ragged ? min(height, attention.queries - first_row) : height,
                         .keys = visible_keys(attention, first_row + height, ragged),
                         .pitch = (ceil_div(attention.keys, kLine) * 4 + 1) * (kLine / 4)};

    Buffer& scores = graph_.buffers[attention.scores];
    Buffer& weights = graph_.buffers[attention.weights];
    const Expr elements = ceil_div(height * piece.pitch, kLine) * kLine;
    scores.band_offset = 0;
    weights.band_offset = scores.dtype == weights.dtype ? 0 : elements * element_size(scores.dtype);
    Expr batches = 1;
    const Kernel& first = kernel(attention.kernels[0]);
    for (const int axis : std::span(attention.walks[0].rows).first(attention.walks[0].rows.size() - 1))
      batches *= first.axes[axis].extent;
    graph_.kernels[attention.kernels[0]].band = {
        .kernels = static_cast<int>(attention.kernels.size()),
        .first_symbol = first_symbol_,
        .batches = batches,
        .blocks = blocks,
        .bytes = *weights.band_offset + elements * element_size(weights.dtype)};
    for (size_t i = 0; i < attention.kernels.size(); ++i) {
      const int id = attention.kernels.at(i);
      kernel(id) = for_piece(kernel(id), attention.walks.at(i), attention, piece);
      turns_[id].first = attention.kernels.back();
    }
    graph_.hints.resize(first_symbol_ + 2);
  }

  KernelGraph& graph_;
  std::vector<int> destinations_;
  std::vector<std::vector<int>> readers_;
  int first_symbol_;
  std::vector<std::pair<int, int>> turns_;  // when each kernel is to run, and which it is
};

}  // namespace

void form_bands(KernelGraph& graph) { Bander(graph).run(); }

}  // namespace hagane::passes
