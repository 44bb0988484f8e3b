#include "frontend/core/evaluate.h"

#include <cstring>
#include <ranges>
#include <unordered_set>

#include "frontend/core/linearize.h"
#include "frontend/core/program_cache.h"
#include "frontend/distributed/collectives.h"
#include "runtime/cuda/copy.h"

namespace hagane::detail {
namespace {

using ir::Op;
using Storages = std::vector<std::shared_ptr<Storage>>;
using NodeSet = std::unordered_set<const Node*>;

constexpr int64_t kMaxBytesFilledByCopy = 1 << 20;

/// Settles a storage whose value is in `memory`.
void finish(Storage& storage, std::shared_ptr<Memory> memory) {
  if (storage.is_exposed && memory != storage.memory) {
    if (storage.earlier.front().node.use_count() > 1) move_to_copy(storage.earlier.front());
    copy_bytes(storage.device, storage.memory->data(), memory->device(), memory->data(), concrete_bytes(*storage.type));
  } else {
    storage.memory = std::move(memory);
  }
  const bool shares_memory = storage.value.node->is_computed() && storage.value.memory() == storage.memory;
  if (!shares_memory) storage.value = {};
  storage.earlier.clear();
  storage.is_pending = false;
  if (!storage.failure) storage.data.store(storage.memory->data(), std::memory_order_release);
}

void fill(std::byte* data, int64_t bytes, const ir::Literal& value) {
  if (bytes == 0 || value.bits() == 0) {
    std::memset(data, 0, bytes);
    return;
  }
  value.store(data);
  for (int64_t done = element_size(value.dtype()); done < bytes; done *= 2) {
    std::memcpy(data + done, data, std::min(done, bytes - done));
  }
}

/// Null if a program would be quicker.
std::shared_ptr<Memory> filled_memory(Device device, int64_t bytes, const ir::Literal& value,
                                      const ir::Origin& origin) {
  if (device.is_cuda() && value.bits() == 0) {
    auto zeros = std::make_shared<Memory>(device, bytes, origin);
    runtime::cuda::fill_with_zeros(zeros->data(), bytes, stream_of(device));
    return zeros;
  }
  if (device.is_cuda() && bytes > kMaxBytesFilledByCopy) return nullptr;
  auto memory = std::make_shared<Memory>(Device(), bytes, origin);
  fill(memory->data(), bytes, value);
  return device.is_cpu() ? memory : copy_of(Device(), memory->data(), bytes, device, origin);
}

/// Settles a storage that is a constant or a copy, neither of which is worth compiling.
bool settle_without_program(Storage& storage) {
  const Value* source = &storage.value;
  bool is_only_user = source->node.use_count() == 1;
  bool is_repeated = false;
  while (!source->node->is_computed() && (source->node->op == Op::Reshape || source->node->op == Op::Broadcast)) {
    is_repeated |= source->node->op == Op::Broadcast;
    source = source->node->operands.data();
    is_only_user &= source->node.use_count() == 1;
  }
  const bool is_copy = source->node->is_computed() && !is_repeated;
  if (!is_copy && source->node->op != Op::Constant) return false;

  if (is_copy && source->memory() == storage.memory) {
    storage.value = Value(*source);
    finish(storage, storage.memory);
  } else if (is_copy && is_only_user && source->memory().use_count() == 1 && !source->memory()->exposed() &&
             source->memory()->device() == storage.device) {
    finish(storage, source->memory());
  } else {
    const int64_t bytes = concrete_bytes(*storage.type);
    const ir::Origin& origin = storage.value.node->origin;
    auto memory = is_copy ? copy_of(source->memory()->device(), source->memory()->data(), bytes, storage.device, origin)
                          : filled_memory(storage.device, bytes, source->node->attributes[ir::attr::kValue], origin);
    if (!memory) return false;
    finish(storage, std::move(memory));
  }
  return true;
}

bool is_cheap(const Node& node) {
  const ir::OpKind kind = ir::info(node.op).kind;
  return kind == ir::OpKind::Source || kind == ir::OpKind::View || kind == ir::OpKind::Pointwise;
}

/// The cheap nodes that are not worth computing again, since that would keep all the results of a collective alive.
NodeSet cheap_readers_of_collectives(std::span<Node* const> order) {
  NodeSet readers;
  const auto is_received = [&](const Value& it) { return is_collective(*it.node) || readers.contains(it.node.get()); };
  for (const Node* node : order) {
    if (is_cheap(*node) && std::ranges::any_of(node->operands, is_received)) readers.insert(node);
  }
  std::erase_if(readers, [](const Node* node) { return ir::info(node->op).kind == ir::OpKind::View; });
  return readers;
}

/// What is still referred to once the storages are settled: by the tape, or by another thread's pending work.
struct Survivors {
  std::vector<Node*> to_compute;  // costly to compute again, or computed for a storage anyway
  NodeSet all;
};

Survivors find_survivors(const Storages& storages, std::span<Node* const> order) {
  std::unordered_map<const Node*, int64_t> outside_references;
  const auto discount = [&](const Value& value) {
    --outside_references.try_emplace(value.node.get(), value.node.use_count()).first->second;
  };
  NodeSet stored;
  std::vector<Node*> roots;
  for (const auto& storage : storages) {
    stored.insert(storage->value.node.get());
    roots.push_back(storage->value.node.get());
    discount(storage->value);
    for (const Value& value : storage->earlier) {
      roots.push_back(value.node.get());
      discount(value);
    }
  }
  const std::vector<Node*> nodes = creation_order(roots);
  for (const Node* node : nodes) std::ranges::for_each(node->operands, discount);

  const NodeSet running(order.begin(), order.end());
  const NodeSet readers = cheap_readers_of_collectives(order);
  Survivors survivors;
  for (Node* node : nodes | std::views::reverse) {
    if (outside_references[node] > 0) survivors.all.insert(node);
    if (node->is_leaf() || !survivors.all.contains(node)) continue;
    if (stored.contains(node) || readers.contains(node) ||
        (running.contains(node) && (node->is_kept || !is_cheap(*node)))) {
      survivors.to_compute.push_back(node);
    } else {
      for (const Value& operand : node->operands) survivors.all.insert(operand.node.get());
    }
  }
  return survivors;
}

bool writes_a_part(const Value& value) {
  const Node* node = value.node.get();
  while (!node->is_computed() && node->op == Op::Reshape) node = node->operands[0].node.get();
  return node->op == Op::Overwrite || node->op == Op::Scatter;
}

/// A graph of recorded nodes with the memory to run it on. If it reads from a GPU, it does not run on the CPU.
class Run {
 public:
  Run(std::span<Node* const> order, Device device) : site_{device} {
    for (const Value& leaf : writer.add_leaves(order, "x")) {
      inputs_.push_back(leaf.memory()->data());
      site_.inputs.push_back(leaf.memory()->device());
      if (site_.device.is_cpu()) site_.device = site_.inputs.back();
      input_bytes_.push_back(concrete_bytes(leaf.type()));
    }
    writer.append(order);
  }

  std::shared_ptr<Memory> add_output(ir::Value value) { return add_output(value, site_.device); }

  std::shared_ptr<Memory> add_output(ir::Value value, Device device) {
    const ir::Node& node = writer.graph.producer(value);
    auto memory = std::make_shared<Memory>(device, concrete_bytes(node.types[value.result]), node.origin);
    site_.outputs.push_back(device);
    writer.graph.outputs.push_back({fmt::format("y{}", outputs_.size()), value});
    outputs_.push_back(memory->data());
    return memory;
  }

  /// Only the user's memory can, having been wrapped twice.
  bool overlaps_another_input(int input) const {
    const auto start = [&](size_t i) { return reinterpret_cast<intptr_t>(inputs_[i]); };
    for (int other = 0; other < std::ssize(inputs_); ++other) {
      const bool is_apart =
          start(other) + input_bytes_[other] <= start(input) || start(input) + input_bytes_[input] <= start(other);
      if (other != input && !is_apart) return true;
    }
    return false;
  }

  void execute() const { run_cached(writer.graph, site_, inputs_, outputs_); }

  GraphWriter writer;

 private:
  Site site_;
  std::vector<void*> inputs_;
  std::vector<int64_t> input_bytes_;
  std::vector<void*> outputs_;
};

/// The input that holds the storage's old value, if the new one may take its place, or -1.
int reusable_input(const Storage& storage, const Run& run, const Survivors& survivors) {
  if (!storage.memory || survivors.all.contains(storage.earlier.front().node.get())) return -1;
  const int input = run.writer.input_index(storage.earlier.front());
  return input >= 0 && storage.is_exposed && run.overlaps_another_input(input) ? -1 : input;
}

}  // namespace

void evaluate(Storages storages, Device device) {
  std::erase_if(storages, [](const auto& storage) { return settle_without_program(*storage); });
  if (storages.empty()) return;

  std::vector<Node*> roots;
  for (const auto& storage : storages) roots.push_back(storage->value.node.get());
  const std::vector<Node*> order = creation_order(roots);
  const Survivors survivors = find_survivors(storages, order);
  std::vector<Node*> fallible;
  std::ranges::copy_if(order, std::back_inserter(fallible), [](const Node* node) { return can_fail(*node); });

  // An update in place cannot be undone, so where something can fail the checks run first. That pays only for a write
  // to a part of a storage: one to all of it costs the same in new memory. A collective must not run twice.
  const bool may_check_first = std::ranges::none_of(fallible, [](const Node* node) { return is_collective(*node); });
  Run run(order, device);
  std::vector<std::shared_ptr<Memory>> destinations;
  std::map<std::pair<const Node*, int>, std::shared_ptr<Memory>> homes;
  for (const auto& storage : storages) {
    const Value& value = storage->value;
    const int input =
        fallible.empty() || (may_check_first && writes_a_part(value)) ? reusable_input(*storage, run, survivors) : -1;
    if (input >= 0) run.writer.graph.updates.push_back({input, run.writer[value]});
    destinations.push_back(input >= 0 ? storage->memory : run.add_output(run.writer[value], storage->device));
    homes.try_emplace({value.node.get(), value.result}, destinations.back());
  }
  for (const Node* node : survivors.to_compute) {
    for (int result = 0; result < std::ssize(node->types); ++result) {
      std::shared_ptr<Memory>& home = homes[{node, result}];
      if (!home) home = run.add_output(run.writer.find(*node, result));
    }
  }
  if (!run.writer.graph.updates.empty() && !fallible.empty()) run_checks(fallible, device);
  run.execute();

  // Operands are dropped last, so that no node is destroyed before its turn.
  std::vector<Value> dropped;
  for (Node* node : survivors.to_compute) {
    for (int result = 0; result < std::ssize(node->types); ++result) node->memories.push_back(homes[{node, result}]);
    node->reads_exposed = std::ranges::any_of(node->memories, [](const auto& memory) { return memory->exposed(); });
    node->device = node->memories.front()->device();
    std::ranges::move(std::exchange(node->operands, {}), std::back_inserter(dropped));
  }
  dropped.clear();
  for (size_t i = 0; i < storages.size(); ++i) finish(*storages[i], std::move(destinations[i]));
}

void run_checks(std::span<Node* const> nodes, Device device) {
  // Gathering at a scatter's indices fails just as the scatter would, without a copy of its base.
  std::vector<Value> gathers;
  std::vector<Node*> roots;
  for (Node* node : nodes) {
    if (node->op != Op::Scatter) {
      roots.push_back(node);
      continue;
    }
    const ir::Attribute axes = ir::attr::kAxes(node->attributes[ir::attr::kAxes]);
    const ir::Attributes positions = {ir::attr::kAxis(0), ir::attr::kShape(node->types[0].shape)};
    std::vector<Value> operands(node->operands.begin() + 1, node->operands.end());
    const ir::TensorType type = {DType::Int64, operands[0].type().shape};
    operands[0] = make_node(Op::Iota, {}, positions);
    const ir::Attributes attributes = {axes, ir::attr::kWrap(node->attributes[ir::attr::kWrap])};
    gathers.push_back(make_node(Op::Gather, std::move(operands), attributes, {type}, node->origin));
    roots.push_back(gathers.back().node.get());
  }
  Run run(creation_order(roots), device);
  std::vector<std::shared_ptr<Memory>> results;
  results.reserve(roots.size());
  for (const Node* root : roots) results.push_back(run.add_output(run.writer.find(*root, 0)));
  run.execute();
}

void move_to_copy(const Value& leaf) {
  const Device device = leaf.memory()->device();
  leaf.node->memories[leaf.result] =
      copy_of(device, leaf.memory()->data(), concrete_bytes(leaf.type()), device, leaf.node->origin);
}

}  // namespace hagane::detail
