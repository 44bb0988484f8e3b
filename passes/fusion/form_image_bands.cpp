#include "passes/fusion/form_image_bands.h"

#include <algorithm>
#include <map>

#include "passes/fusion/image_chain.h"
#include "passes/fusion/kernel_builder.h"
#include "passes/fusion/normalize_axes.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Kernel;

constexpr int64_t kFewestImageBytes = 1 << 20;  // over the whole batch
constexpr int64_t kMostPieceBytes = 640 << 10;
constexpr int64_t kFewestPieceBytes = 32 << 10;
constexpr int64_t kFewestPieces = 8;
/// Instructions for each element, on average: about what its way to memory and back takes.
constexpr int64_t kMostRepeatedWork = 24;
constexpr int64_t kLine = 64;

/// A piece holds its rows of the producer's as a lower image with the same margins. All pieces have equally many, so
/// those at the edges, whose windows reach into the margins instead, compute some that they do not need.
struct Cut {
  Cut(const ImageChain& chain, int64_t block_rows) : height(block_rows) {
    const RowWalk& made = chain.producer;
    const RowWalk& read = chain.windows;
    lead = ir::ceil_div(read.low - made.high, made.pitch).constant();
    const int64_t last = ir::floor_div((height - 1) * read.pitch + read.high - made.low, made.pitch).constant();
    made_rows = std::clamp<int64_t>(last - lead + 1, 1, made.rows);
    elements = std::max(made.image - (made.rows - made_rows) * made.pitch, made.low + made_rows * made.pitch);
    blocks = ir::ceil_div(read.rows, height).constant();
  }

  int64_t height;     // rows of windows in a block
  int64_t lead;       // the producer's first row that the first block needs, which is negative in the margin
  int64_t made_rows;  // of the producer's, in a piece
  int64_t elements;   // that hold those
  int64_t blocks;
};

/// `walk`'s kernel for `count` rows of one image, from `first` on.
Kernel for_rows(const Kernel& kernel, const RowWalk& walk, const Expr& batch, const Expr& first, const Expr& count) {
  std::vector<ir::Axis> axes;
  std::vector<Expr> variables;
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    if (axis == walk.batch_axis) {
      variables.push_back(batch);
      continue;
    }
    axes.push_back(axis == walk.axis ? ir::Axis{count} : kernel.axes[axis]);
    variables.push_back(Expr::variable(static_cast<int>(axes.size()) - 1, axes.back().extent));
  }
  variables[walk.axis] += first + (walk.batch_axis < 0 ? batch * walk.rows : 0);
  KernelBuilder builder(kernel.kind, std::move(axes));
  KernelCopier(kernel, std::move(variables), builder).everything();
  return std::move(builder).finish();
}

/// Makes element `origin` of the buffer its first.
void rebase(Kernel& kernel, int buffer, const Expr& origin) {
  for_each_access(kernel, [&](auto& access) {
    if (access.buffer == buffer) access.index = access.index - origin;
  });
}

class Bander {
 public:
  Bander(KernelGraph& graph, int first_symbol)
      : graph_(graph),
        uses_(graph),
        first_symbol_(first_symbol),
        writers_(graph.buffers.size(), -1),
        gone_(graph.kernels.size()) {
    for (int id = 0; id < std::ssize(graph.kernels); ++id) {
      for (const ir::Store& store : kernel(id).stores) writers_[store.buffer] = id;
    }
  }

  void run() {
    for (int id = 0; id < std::ssize(graph_.kernels); ++id) {
      const std::optional<ImageChain> chain = find_image_chain(graph_, uses_, writers_, id);
      if (!chain || gone_[chain->producer.kernel] || (chain->follower && gone_[chain->follower->read.kernel])) continue;
      if (const std::optional<Cut> cut = choose_cut(*chain)) form(*chain, *cut);
    }
    std::vector<FusedKernel> ordered;
    for (int id = 0; id < std::ssize(graph_.kernels); ++id) {
      if (!gone_[id]) ordered.push_back(std::move(graph_.kernels[id]));
      if (bands_.contains(id)) std::ranges::move(bands_[id], std::back_inserter(ordered));
    }
    graph_.kernels = std::move(ordered);
  }

 private:
  const Kernel& kernel(int id) const { return graph_.kernels[id].kernel; }

  int64_t bytes(int buffer, int64_t elements) const {
    return (elements * element_size(graph_.buffers[buffer].dtype) + kLine - 1) / kLine * kLine;
  }

  int64_t piece_bytes(const ImageChain& chain, const Cut& cut) const {
    const auto& follower = chain.follower;
    return bytes(chain.producer.buffer, cut.elements) +
           (follower ? bytes(follower->written.buffer, cut.height * follower->written.pitch) : 0);
  }

  /// Of what every piece reads again, and may have to pack again.
  int64_t weight_bytes(const RowWalk& walk) const {
    int64_t total = 0;
    for (const ir::Instruction& load : kernel(walk.kernel).body) {
      if (load.buffer >= 0 && !depends_on(load.index, walk.axis))
        total += bytes(load.buffer, graph_.estimate(graph_.buffers[load.buffer].elements));
    }
    return total;
  }

  /// The highest block that fits. One that divides the rows spares the kernels their ragged edges.
  std::optional<Cut> choose_cut(const ImageChain& chain) const {
    const RowWalk& made = chain.producer;
    const int64_t batches = graph_.estimate(chain.batches);
    if (batches * bytes(made.buffer, made.image) < kFewestImageBytes) return std::nullopt;

    const Kernel& producer = kernel(made.kernel);
    const int64_t work = graph_.estimate(producer, inner_axes(producer)) + std::ssize(producer.body);
    const int64_t weights = weight_bytes(made) + (chain.follower ? weight_bytes(chain.follower->read) : 0);
    const int64_t highest = std::min(chain.windows.rows, kMostPieceBytes / bytes(made.buffer, chain.windows.pitch));
    std::optional<Cut> ragged;
    for (int64_t height = highest; height > 0 && (!ragged || 2 * height >= ragged->height); --height) {
      const Cut cut(chain, height);
      if (piece_bytes(chain, cut) + weights > kMostPieceBytes || batches * cut.blocks < kFewestPieces) continue;
      const bool starts_within = chain.windows.low >= cut.lead * made.pitch;
      const bool pays = (cut.blocks * cut.made_rows - made.rows) * work <= kMostRepeatedWork * made.rows &&
                        std::max(2 * weights, kFewestPieceBytes) <= piece_bytes(chain, cut);
      if (!starts_within || !pays) continue;
      if (chain.windows.rows % height == 0) return cut;
      if (!ragged) ragged = cut;
    }
    return ragged;
  }

  /// Writes the padding to `runs` runs of `length` elements of a piece, `pitch` apart from `start` on.
  Kernel fill(const ImageChain& chain, const Expr& start, const Expr& length, int64_t runs = 1, int64_t pitch = 0) {
    const Buffer margin = graph_.buffers[chain.producer.buffer];
    KernelBuilder builder(Kernel::Kind::Map, {{runs}, {length}});
    const Expr index = start + builder.kernel().variable(0) * pitch + builder.kernel().variable(1);
    builder.store({graph_.add_buffer(margin), index, builder.constant(chain.padding)});
    return std::move(builder).finish();
  }

  void form(const ImageChain& chain, const Cut& cut) {
    const RowWalk& made = chain.producer;
    const RowWalk& read = chain.windows;
    const Expr batch = chain.batches == 1 ? 0 : Expr::symbol(first_symbol_);
    const Expr first = cut.blocks == 1 ? 0 : Expr::symbol(first_symbol_ + 1) * cut.height;
    const Expr rows = read.rows % cut.height == 0 ? cut.height : min(cut.height, read.rows - first);
    const Expr first_made = min(max(first * (read.pitch / made.pitch) + cut.lead, 0), made.rows - cut.made_rows);
    const Expr origin = batch * made.image + first_made * made.pitch;
    graph_.buffers[made.buffer].base = -1;
    graph_.buffers[made.buffer].band_offset = 0;

    std::vector<Kernel> members;
    if (!chain.fills.empty()) {
      const Expr shift = first * read.pitch - first_made * made.pitch;
      const Expr head = max(made.low - (shift + read.low), 0);
      const int64_t gap = made.pitch - (made.high - made.low + 1);
      const int64_t end = (cut.made_rows - 1) * made.pitch + made.high + 1;
      const Expr tail = max(shift + (rows - 1) * read.pitch + read.high + 1 - end, 0);
      if (head != 0) members.push_back(fill(chain, shift + read.low, head));
      if (gap > 0 && cut.made_rows > 1)
        members.push_back(fill(chain, made.high + 1, gap, cut.made_rows - 1, made.pitch));
      if (tail != 0) members.push_back(fill(chain, end, tail));
    }
    rebase(members.emplace_back(for_rows(kernel(made.kernel), made, batch, first_made, cut.made_rows)), made.buffer,
           origin);
    rebase(members.emplace_back(for_rows(kernel(read.kernel), read, batch, first, rows)), made.buffer, origin);
    if (chain.follower) {
      const auto& [written, follower] = *chain.follower;
      const int64_t scale = written.pitch / follower.pitch;
      members.push_back(for_rows(kernel(follower.kernel), follower, batch, first * scale, rows * scale));
      for (Kernel& member : std::span(members).last(2))
        rebase(member, written.buffer, batch * written.image + first * written.pitch);
      graph_.buffers[written.buffer].band_offset = bytes(made.buffer, cut.elements);
    }

    // The band runs in the place of its last member, since nothing before that needs the others.
    const int last = chain.follower ? chain.follower->read.kernel : read.kernel;
    for (const int id : chain.fills) gone_[id] = true;
    gone_[made.kernel] = gone_[read.kernel] = gone_[last] = true;
    std::vector<FusedKernel>& band = bands_[last];
    for (Kernel& member : members) band.emplace_back(normalize_axes(std::move(member))).kernel.serial = true;
    band.front().band = {.kernels = static_cast<int>(band.size()),
                         .first_symbol = first_symbol_,
                         .batches = chain.batches,
                         .blocks = cut.blocks,
                         .strands = cut.blocks,
                         .bytes = piece_bytes(chain, cut)};
    graph_.hints.resize(first_symbol_ + 2);
  }

  KernelGraph& graph_;
  BufferUses uses_;
  int first_symbol_;
  std::vector<int> writers_;
  std::vector<bool> gone_;                         // the kernels that a band has replaced
  std::map<int, std::vector<FusedKernel>> bands_;  // by the kernel in whose place they run
};

}  // namespace

void form_image_bands(KernelGraph& graph, int first_symbol) { Bander(graph, first_symbol).run(); }

}  // namespace hagane::passes
