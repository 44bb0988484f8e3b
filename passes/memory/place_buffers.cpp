#include "passes/memory/place_buffers.h"

#include <algorithm>
#include <utility>

#include "passes/memory/arena.h"
#include "passes/memory/repack.h"

namespace hagane::passes {
namespace {

using Space = Placement::Space;

/// The memory of one owner.
struct Block {
  Placement placement;
  std::optional<Arena::Range> range;
  int64_t likely_bytes = 0;
  int final_use = -1;
  bool is_in_use = false;  // while the arena is being laid out
};

std::vector<Launch> launches_of(KernelGraph& graph) {
  std::vector<Launch> launches;
  for (auto fused = graph.kernels.begin(); fused != graph.kernels.end(); ++fused) {
    Launch launch = {.kernel = std::move(fused->kernel),
                     .refusals = std::move(fused->refusals),
                     .band = std::move(fused->band),
                     .bundle = std::move(fused->bundle)};
    launch.values = localize_buffers(launch.kernel, graph.buffers);
    verify(launch.kernel);
    for (size_t member = 1; launch.bundle && member < launch.bundle->members.size(); ++member)
      std::ranges::copy(localize_buffers((++fused)->kernel, graph.buffers), std::back_inserter(launch.values));
    launches.push_back(std::move(launch));
  }
  return launches;
}

/// Makes a buffer of which the kernel uses one element start at that element. Kernels that differ only in which it is
/// then share their code.
void rebase_lone_element(Launch& launch, int buffer) {
  std::vector<ir::Expr*> indices;
  for_each_access(launch.kernel, [&](auto& access) {
    if (access.buffer == buffer) indices.push_back(&access.index);
  });
  if (indices.size() != 1 || !indices[0]->is_constant()) return;
  launch.buffers[buffer].offset += std::exchange(*indices[0], 0) * element_size(launch.kernel.buffers[buffer]);
}

/// A launch, or all those of a band, with the values that they use.
struct Turn {
  int first;
  int last;
  std::vector<int> values = {};
  std::vector<int> written = {};
};

std::vector<Turn> turns_of(const std::vector<Launch>& launches) {
  std::vector<Turn> turns;
  for (int id = 0; id < std::ssize(launches); ++id) {
    const Launch& launch = launches[id];
    if (turns.empty() || turns.back().last < id)
      turns.push_back({id, launch.band ? id + launch.band->kernels - 1 : id});
    Turn& turn = turns.back();
    turn.values.insert(turn.values.end(), launch.values.begin(), launch.values.end());
    for (size_t first = 0; first < launch.values.size(); first += launch.kernel.buffers.size()) {
      for (const ir::Store& store : launch.kernel.stores) turn.written.push_back(launch.values[first + store.buffer]);
    }
  }
  return turns;
}

struct ArenaLayout {
  std::vector<ir::Expr> slots;  // as `Arena::slot_offsets` gives them
  int peak = -1;                // the launch at which it is fullest
};

/// Gives a range to each block that needs one.
ArenaLayout lay_out_arena(const std::vector<Turn>& turns, std::vector<Block>& blocks, const KernelGraph& graph,
                          const std::vector<int>& owners) {
  Arena arena;
  ArenaLayout layout;
  std::vector<Tenancy> tenancies;
  int64_t in_use = 0;
  int64_t most_in_use = 0;
  for (const Turn& turn : turns) {
    for (const int value : turn.written) {
      Block& block = blocks[owners[value]];
      if (block.placement.space != Space::Arena || block.range) continue;
      const ir::Expr bytes = graph.buffers[value].bytes();
      block.range = arena.allocate(bytes);
      if (block.range->bytes > 0) tenancies.push_back({&*block.range, turn.last, block.final_use});
      block.likely_bytes = graph.estimate(bytes);
      block.is_in_use = true;
      in_use += block.likely_bytes;
    }
    if (in_use > most_in_use) {
      most_in_use = in_use;
      layout.peak = turn.last;
    }
    for (const int value : turn.values) {
      Block& block = blocks[owners[value]];
      if (block.final_use != turn.last || !std::exchange(block.is_in_use, false)) continue;
      arena.release(*block.range, turn.last);
      in_use -= block.likely_bytes;
    }
  }
  layout.slots = arena.slot_offsets(repack(tenancies, most_in_use));
  return layout;
}

/// A launch waits for the writers of what it uses, and for all earlier users of the memory that it writes.
void set_waits(const std::vector<Turn>& turns, const std::vector<Block>& blocks, const std::vector<int>& owners,
               std::vector<Launch>& launches) {
  std::vector<int> last_write(blocks.size(), -1);
  std::vector<int> last_use(blocks.size());
  std::ranges::transform(blocks, last_use.begin(), [](const Block& it) { return it.range ? it.range->last_use : -1; });
  int last_fallible = -1;
  for (const Turn& turn : turns) {
    int awaited = -1;
    for (const int value : turn.values) awaited = std::max(awaited, last_write[owners[value]]);
    for (const int value : turn.written) {
      const int owner = owners[value];
      awaited =
          std::max({awaited, last_use[owner], blocks[owner].placement.space == Space::Input ? last_fallible : -1});
      last_write[owner] = turn.last;
    }
    for (int id = turn.first; id <= turn.last; ++id) launches[id].after = awaited + 1;
    if (launches[turn.last].kernel.fallible()) last_fallible = turn.last;
    for (const int value : turn.values) last_use[owners[value]] = turn.last;
  }
}

/// The op that a kernel's store comes from. A mere copy has none.
ir::Origin origin_of(const ir::Kernel& kernel, const ir::Store& store) {
  int position = store.value;
  while (position > 0 && kernel.body[position].origin.op.empty()) --position;
  return kernel.body[position].origin;
}

/// The outputs, and what is in the arena at `peak`, each with the op that has written it last by then.
std::vector<LiveBuffer> alive_at(int peak, const std::vector<Launch>& launches, const std::vector<Block>& blocks,
                                 const KernelGraph& graph, const std::vector<int>& owners) {
  std::map<int, LiveBuffer> alive;
  for (int id = 0; id < std::ssize(launches); ++id) {
    const Launch& launch = launches[id];
    for (size_t first = 0; first < launch.values.size(); first += launch.kernel.buffers.size()) {
      for (const ir::Store& store : launch.kernel.stores) {
        const int value = launch.values[first + store.buffer];
        const Block& block = blocks[owners[value]];
        const bool is_output = block.placement.space == Space::Output;
        if (!is_output && (!block.range || id > peak || block.final_use < peak)) continue;
        alive[owners[value]] = {graph.buffers[value].bytes(), origin_of(launch.kernel, store),
                                is_output ? block.placement.index : -1};
      }
    }
  }
  std::vector<LiveBuffer> buffers;
  for (auto& [owner, buffer] : alive) buffers.push_back(std::move(buffer));
  return buffers;
}

}  // namespace

Plan place_buffers(KernelGraph graph, const std::vector<int>& owners) {
  std::vector<Block> blocks(graph.buffers.size());
  for (size_t id = 0; id < graph.buffers.size(); ++id) {
    const Buffer& buffer = graph.buffers[id];
    if (buffer.input >= 0) blocks[id].placement = {Space::Input, buffer.input};
    if (buffer.band_offset) blocks[id].placement = {.space = Space::Band, .offset = *buffer.band_offset};
    if (buffer.output >= 0) blocks[owners[id]].placement = {Space::Output, buffer.output};
  }
  Plan plan = {.launches = launches_of(graph), .hints = graph.hints};
  const std::vector<Turn> turns = turns_of(plan.launches);
  for (const Turn& turn : turns) {
    for (const int value : turn.values) blocks[owners[value]].final_use = turn.last;
  }

  const auto [slots, peak] = lay_out_arena(turns, blocks, graph, owners);
  plan.at_peak = alive_at(peak, plan.launches, blocks, graph, owners);
  set_waits(turns, blocks, owners, plan.launches);

  plan.arena_bytes = slots.back();
  for (size_t value = 0; value < graph.buffers.size(); ++value) {
    Block& block = blocks[owners[value]];
    if (block.range) block.placement.offset = block.range->slot >= 0 ? slots[block.range->slot] : block.range->start;
    const Buffer& buffer = graph.buffers[value];
    plan.values.push_back({block.placement, buffer.node, buffer.base, owners[value], buffer.bytes()});
  }
  for (Launch& launch : plan.launches) {
    for (const int value : launch.values) {
      launch.buffers.push_back(plan.values[value].placement);
      if (blocks[owners[value]].range && !launch.bundle)
        rebase_lone_element(launch, static_cast<int>(launch.buffers.size()) - 1);
    }
  }
  return plan;
}

}  // namespace hagane::passes
