#include "passes/fusion/image_chain.h"

#include <algorithm>
#include <tuple>

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;

struct Stride {
  int axis;
  int64_t elements;
};

/// The axes that `index` moves along: the outer ones first, and of those the longest stride first. Empty unless all
/// strides are positive constants, and all extents are constant but for that of the first.
std::vector<Stride> strides_of(const Kernel& kernel, const Expr& index) {
  std::vector<Stride> strides;
  Expr rebuilt = index.constant();
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    const std::optional<Expr> stride = stride_of(index, axis);
    if (!stride || !stride->is_constant() || stride->constant() < 0 || kernel.axes[axis].extent == 0) return {};
    rebuilt += *stride * kernel.variable(axis);
    if (*stride != 0) strides.push_back({axis, stride->constant()});
  }
  if (strides.empty() || rebuilt != index) return {};
  std::ranges::sort(strides, {},
                    [&](const Stride& it) { return std::tuple(kernel.axes[it.axis].inner, -it.elements, it.axis); });
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    if (axis != strides[0].axis && !kernel.axes[axis].extent.is_constant()) return {};
  }
  return strides;
}

/// The only load of `buffer`, or null.
const Instruction* only_load(const Kernel& kernel, int buffer) {
  if (std::ranges::count(kernel.body, buffer, &Instruction::buffer) != 1) return nullptr;
  return &*std::ranges::find(kernel.body, buffer, &Instruction::buffer);
}

class ChainFinder {
 public:
  ChainFinder(const KernelGraph& graph, const BufferUses& uses, const std::vector<int>& writers)
      : graph_(graph), uses_(uses), writers_(writers) {}

  std::optional<ImageChain> run(int id, const Instruction& load) const {
    const int writer = writers_[load.buffer];
    if (writer < 0 || !is_private(load.buffer) || only_load(kernel(id), load.buffer) == nullptr) return std::nullopt;
    const Kernel& producer = kernel(writer);
    const bool is_simple = producer.kind == Kernel::Kind::Map || producer.kind == Kernel::Kind::Contraction;
    if (!is_simple || !can_join(producer) || producer.stores.size() != 1) return std::nullopt;

    // Images do not overlap, and the windows along their rows do.
    const Expr& elements = graph_.buffers[load.buffer].elements;
    const std::vector<Stride> strides = strides_of(kernel(id), load.index);
    if (strides.empty()) return std::nullopt;
    const Expr& first_extent = kernel(id).axes[strides[0].axis].extent;
    const bool is_batched = first_extent * strides[0].elements == elements;
    if (!is_batched && !elements.is_constant()) return std::nullopt;
    const Expr batches = is_batched ? first_extent : 1;
    const int64_t image = is_batched ? strides[0].elements : elements.constant();

    const std::optional<RowWalk> read = walk(id, load, image, batches);
    const std::optional<RowWalk> written = walk(writer, producer.stores[0], image, batches);
    if (!read || !written || read->high - read->low < read->pitch || !written->dense ||
        written->high - written->low >= written->pitch || read->pitch % written->pitch != 0)
      return std::nullopt;

    ImageChain chain = {.producer = *written, .windows = *read, .batches = batches};
    if (!find_fills(load.buffer, chain.fills)) return std::nullopt;
    if (!chain.fills.empty()) chain.padding = kernel(chain.fills[0]).body[0].literal;
    chain.follower = find_follower(chain);
    const auto can_be_cut = [&](const ir::Store& store) {
      std::vector<int> fills;
      return uses_.destinations[store.buffer] < 0 && find_fills(store.buffer, fills);
    };
    return std::ranges::all_of(kernel(id).stores, can_be_cut) ? std::optional(std::move(chain)) : std::nullopt;
  }

  static bool can_join(const Kernel& kernel) { return !kernel.serial && !kernel.fallible(); }

 private:
  const Kernel& kernel(int id) const { return graph_.kernels[id].kernel; }

  bool is_private(int buffer) const {
    return uses_.readers[buffer].size() == 1 && !graph_.buffers[buffer].escapes() && uses_.destinations[buffer] < 0;
  }

  /// `access` is a load or a store of kernel `id`.
  std::optional<RowWalk> walk(int id, const auto& access, int64_t image, const Expr& batches) const {
    const std::vector<ir::Axis>& axes = kernel(id).axes;
    const std::vector<Stride> strides = strides_of(kernel(id), access.index);
    RowWalk found = {.kernel = id, .buffer = access.buffer, .image = image};
    auto next = strides.begin();
    if (next != strides.end() && next->elements == image && axes[next->axis].extent == batches)
      found.batch_axis = (next++)->axis;
    if (next == strides.end() || axes[next->axis].inner) return std::nullopt;

    found.axis = next->axis;
    found.pitch = next->elements;
    const Expr& extent = axes[found.axis].extent;
    if (found.batch_axis < 0 && batches != 1) {
      if (image % found.pitch != 0 || extent * found.pitch != batches * image) return std::nullopt;
      found.rows = image / found.pitch;
    } else {
      if (!extent.is_constant()) return std::nullopt;
      found.rows = extent.constant();
    }

    found.low = found.high = access.index.constant();
    int64_t points = 1;
    for (++next; next != strides.end(); ++next) {
      points *= axes[next->axis].extent.constant();
      found.high += next->elements * (axes[next->axis].extent.constant() - 1);
    }
    found.dense = points == found.high - found.low + 1;
    const bool stays_in_image = found.low >= 0 && (found.rows - 1) * found.pitch + found.high < image;
    return stays_in_image ? std::optional(found) : std::nullopt;
  }

  /// Lists the kernels that write what lies under `buffer`. False unless all of that is one constant, and is for
  /// `buffer` alone.
  bool find_fills(int buffer, std::vector<int>& fills) const {
    for (int base = graph_.buffers[buffer].base; base >= 0; base = graph_.buffers[base].base) {
      if (writers_[base] < 0 || !is_private(base)) return false;
      const Kernel& fill = kernel(writers_[base]);
      fills.push_back(writers_[base]);
      if (fill.kind != Kernel::Kind::Map || fill.stores.size() != 1 || fill.body.size() != 1 ||
          fill.body[0].kind != Instruction::Kind::Constant ||
          fill.body[0].literal.bits() != kernel(fills[0]).body[0].literal.bits())
        return false;
    }
    return true;
  }

  std::optional<ImageChain::Follower> find_follower(const ImageChain& chain) const {
    const RowWalk& windows = chain.windows;
    if (kernel(windows.kernel).stores.size() != 1) return std::nullopt;
    const ir::Store& store = kernel(windows.kernel).stores[0];
    if (!is_private(store.buffer) || !uses_.is_plain(graph_, store.buffer)) return std::nullopt;
    const int id = uses_.readers[store.buffer][0];
    const Instruction* const load = only_load(kernel(id), store.buffer);
    const auto is_plain = [&](const ir::Store& it) { return uses_.is_plain(graph_, it.buffer); };
    const std::optional<Expr> image = divide_exactly(graph_.buffers[store.buffer].elements, chain.batches);
    if (kernel(id).kind != Kernel::Kind::Contraction || !can_join(kernel(id)) || load == nullptr ||
        !std::ranges::all_of(kernel(id).stores, is_plain) || !image || !image->is_constant())
      return std::nullopt;

    const std::optional<RowWalk> written = walk(windows.kernel, store, image->constant(), chain.batches);
    const std::optional<RowWalk> read = walk(id, *load, image->constant(), chain.batches);
    const auto tiles_image = [](const std::optional<RowWalk>& it) {
      return it && it->rows * it->pitch == it->image && it->high < it->pitch;
    };
    if (!tiles_image(written) || !tiles_image(read) || written->axis != windows.axis ||
        written->batch_axis != windows.batch_axis || written->pitch % read->pitch != 0)
      return std::nullopt;
    return ImageChain::Follower{*written, *read};
  }

  const KernelGraph& graph_;
  const BufferUses& uses_;
  const std::vector<int>& writers_;
};

}  // namespace

std::optional<ImageChain> find_image_chain(const KernelGraph& graph, const BufferUses& uses,
                                           const std::vector<int>& writers, int windows) {
  const Kernel& kernel = graph.kernels[windows].kernel;
  if (kernel.kind != Kernel::Kind::Reduction || !ChainFinder::can_join(kernel)) return std::nullopt;
  for (const Instruction& load : kernel.body) {
    if (load.buffer < 0) continue;
    if (std::optional<ImageChain> chain = ChainFinder(graph, uses, writers).run(windows, load)) return chain;
  }
  return std::nullopt;
}

}  // namespace hagane::passes
