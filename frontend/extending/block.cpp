// Tracing block kernels. Blocks are tensors of an enclosure, which say that they are on the CPU wherever the kernel
// runs.

#include <hagane/autograd.h>
#include <hagane/block.h>

#include <map>

#include "frontend/core/addressing.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/symbols.h"
#include "frontend/dispatch.h"
#include "frontend/extending/block_launch.h"
#include "frontend/ops/promotion.h"
#include "frontend/transforms/regions.h"
#include "ir/composites.h"
#include "ir/term.h"
#include "passes/simplify.h"

namespace hagane {
namespace detail {
namespace {

using ir::Op;

/// From the tensor's first element to its last, flat.
Layout span_layout(const Layout& layout) {
  const bool is_dense = dense_order(layout) || same_size(ir::element_count(layout.sizes), 0);
  Layout flat = contiguous_layout(layout.dtype, {is_dense ? ir::element_count(layout.sizes) : span_of(layout)});
  flat.offset = layout.offset;
  return flat;
}

class BlockTracer {
 public:
  /// Memory that the kernel loads or stores.
  struct Target {
    std::shared_ptr<Storage> storage;
    Layout place;
    Value first;
    Value latest;
    bool is_loaded = false;

    bool is_stored() const { return latest != first; }
    /// Then nothing has to be written to it before the kernel runs.
    bool is_unspecified() const {
      return is_stored() && !is_loaded && storage->is_unspecified && !storage->is_exposed &&
             covers(within(*storage, place), ir::element_count(storage->type->shape));
    }
  };

  static BlockTracer& current() {
    if (running == nullptr || running->enclosure_ != enclosure_id())
      fail("can only be called in the body of block::launch");
    return *running;
  }

  static BlockLaunch trace(const Sizes& sizes, const std::function<void()>& body) {
    if (sizes.empty() || sizes.size() > ir::kGridAxes)
      fail("a grid has 1 to {} axes, not {}", ir::kGridAxes, sizes.size());
    ir::Shape grid = to_shape(sizes);
    grid.resize(ir::kGridAxes, 1);
    BlockTracer tracer;
    tracer.is_taping_ = is_grad_enabled();
    {
      Enclosure enclosure("a block kernel", tracer.region_);
      enclosure.allows_random = false;
      tracer.enclosure_ = enclosure.id;
      for (Value& id : tracer.ids) id = make_placeholder({DType::Int64, {}});
      const ScopedValue as_current(running, &tracer);
      const ScopedValue<const DispatchModeGuard*> unseen(context().modes, nullptr);
      const NoGradGuard untaped;
      const UserScope scope;
      body();
    }
    return tracer.finish(grid);
  }

  /// Records a `load` or a `store`, in which the other three broadcast together.
  Value access(Op op, const Tensor& memory, const Tensor& offsets, const Tensor& mask, const Tensor& value) {
    if (!ir::is_integer(offsets.dtype())) fail("the offsets have to be integers, not {}", describe(offsets));
    if (mask.defined() && mask.dtype() != DType::Bool) fail("the mask has to be bool, not {}", describe(mask));
    const std::vector<Tensor> parts = {cast(offsets, DType::Int64),
                                       mask.defined() ? mask : scalar_tensor(true, DType::Bool), value};
    std::optional<ir::Shape> shape = ir::Shape();
    for (const Tensor& part : parts) shape = shape ? broadcast_shapes(*shape, shape_of(part)) : shape;
    if (!shape) fail("cannot broadcast {}, {} and {} together", describe(offsets), describe(parts[1]), describe(value));
    if (op == Op::Store && is_taping_ && memory.requires_grad())
      fail("{} requires grad, but autograd cannot see the write; launch inside a Function", describe(memory));
    Target& target = target_for(memory);
    std::vector<Value> operands = {target.latest};
    for (const Tensor& part : parts) operands.push_back(crop(read(impl_of(broadcast_to(part, *shape))), *shape).value);
    const Value result = make_node(op, std::move(operands));
    if (op == Op::Store) target.latest = result;
    target.is_loaded |= op == Op::Load;
    return result;
  }

  /// It leaves the device of the op as it is.
  static DType dtype_of(const Tensor& memory) { return OpScope("", Location()), memory.dtype(); }

  std::array<Value, ir::kGridAxes> ids;

 private:
  Target& target_for(const Tensor& memory) {
    const OpScope keeps_device("", Location());
    const TensorImpl& tensor = impl_of(memory);
    if (tensor.storage->enclosure == enclosure_) fail("the memory has to be a tensor from outside the kernel");
    const Layout place = span_layout(*tensor.layout);
    for (Target& target : targets_) {
      if (target.storage == tensor.storage && target.place == place) return target;
    }
    const Value first = make_placeholder({place.dtype, simplified_shape(place.sizes)});
    return targets_.emplace_back(Target{tensor.storage, place, first, first});
  }

  void check_targets() const {
    if (std::ranges::none_of(targets_, &Target::is_stored)) fail("the kernel stores nothing");
    for (const Target& target : targets_) {
      if (target.storage->device != targets_[0].storage->device)
        fail("the kernel has memory on {} and on {}", targets_[0].storage->device, target.storage->device);
      const auto clashes = [&](const Target& other) {
        const auto end = [](const Layout& place) {
          return (place.offset + place.sizes[0]) * element_size(place.dtype);
        };
        const auto precedes = [&](const Layout& a, const Layout& b) {
          return size_le(end(a), b.offset * element_size(b.dtype));
        };
        return &other != &target && other.storage == target.storage && !precedes(other.place, target.place) &&
               !precedes(target.place, other.place);
      };
      if (target.is_stored() && std::ranges::any_of(targets_, clashes))
        fail("the kernel stores to a tensor that overlaps another; use one tensor for both");
    }
  }

  BlockLaunch finish(const ir::Shape& grid) {
    check_targets();
    std::ranges::partition(targets_, [](const Target& target) { return !target.is_unspecified(); });
    const size_t given =
        std::max<size_t>(targets_.size() - std::ranges::count_if(targets_, &Target::is_unspecified), 1);
    BlockLaunch launch = {.callee = {ir::Callee::Kind::Blocks}, .device = targets_[0].storage->device};
    Recording recording = {region_, {ids.begin(), ids.end()}, {}};
    for (const Target& target : targets_) {
      recording.parameters.push_back(target.first);
      if (launch.operands.size() < given) launch.operands.push_back(read_storage(*target.storage, target.place));
      if (!target.is_stored()) continue;
      recording.results.push_back(target.latest);
      launch.destinations.push_back({target.storage, target.place});
    }
    const Regions regions = close_over({&recording, 1});
    std::vector<Value> captured;
    for (const Value& value : regions.captured)
      captured.push_back(reshape({value}, {ir::element_count(value.type().shape)}).value);
    launch.operands.insert(launch.operands.begin(), captured.begin(), captured.end());
    launch.callee.regions.push_back(passes::simplify(expand_composites(as_body(regions.graphs[0], grid))));
    return launch;
  }

  /// Puts the inputs in the order of a callee's: tensors that the body has used as they are become memory too, and
  /// come first.
  ir::Graph as_body(const ir::Graph& recorded, const ir::Shape& grid) const {
    ir::Graph body = empty_region();
    const ir::NodeId inputs = static_cast<ir::NodeId>(recorded.inputs().size());
    const ir::NodeId first_captured = ir::kGridAxes + static_cast<ir::NodeId>(targets_.size());
    std::vector<ir::Value> renamed(recorded.size());
    const auto add_inputs = [&](ir::NodeId begin, ir::NodeId end) {
      for (ir::NodeId id = begin; id < end; ++id) {
        ir::TensorType type = recorded.type({id});
        if (id >= first_captured) type.shape = {ir::element_count(type.shape)};
        renamed[id] =
            body.add_input(fmt::format("{}{}", id < ir::kGridAxes ? "id" : "memory", body.inputs().size()), type);
      }
    };
    add_inputs(0, ir::kGridAxes);
    add_inputs(first_captured, inputs);
    add_inputs(ir::kGridAxes, first_captured);
    for (ir::NodeId id = first_captured; id < inputs; ++id) {
      const ir::Term memory(body, renamed[id], current_origin());
      const ir::Term all = constant(memory, {DType::Bool, true}, memory.shape());
      const ir::Term whole = memory.emit(Op::Load, {memory, iota(memory, memory.shape(), 0), all, zeros_like(memory)});
      renamed[id] = reshape(whole, recorded.type({id}).shape).value();
    }
    for (ir::NodeId id = inputs; id < recorded.size(); ++id) {
      ir::Node node = recorded[id];
      for (ir::Value& operand : node.operands) operand = {renamed[operand.node].node, operand.result};
      renamed[id] = body.append(std::move(node));
    }
    for (const ir::Expr& size : grid) {
      body.outputs.push_back({fmt::format("grid{}", body.outputs.size()),
                              body.add(Op::Size, {}, {ir::attr::kSize(simplified_size(size))})});
    }
    auto result = recorded.outputs.begin();
    for (int i = 0; i < std::ssize(targets_); ++i) {
      if (targets_[i].is_stored())
        body.updates.push_back({renamed[ir::kGridAxes + i].node, renamed[result++->value.node]});
    }
    return body;
  }

  static inline thread_local BlockTracer* running = nullptr;

  uint64_t region_ = unique_number();
  uint64_t enclosure_ = 0;
  bool is_taping_ = false;
  std::vector<Target> targets_;
};

void record_launch(BlockLaunch launch) {
  place_results_on(launch.device);
  const std::vector<Variable> results = record_call(std::move(launch.callee), std::move(launch.operands));
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [storage, place] = launch.destinations[i];
    if (!is_empty(place)) write_storage(storage, place, crop(results[i], simplified_shape(place.sizes)).value);
  }
}

}  // namespace
}  // namespace detail

using detail::BlockTracer;
using detail::OpScope;
using detail::record_launch;

void block::launch(const Sizes& grid, const std::function<void()>& body, Location where) {
  const OpScope scope("launch", where);
  record_launch(BlockTracer::trace(grid, body));
}

int64_t block::launch(const std::vector<int64_t>& block_sizes, const std::function<Sizes(int64_t)>& grid,
                      const std::function<void(int64_t)>& body, Location where) {
  const OpScope scope("launch", where);
  if (block_sizes.empty()) detail::fail("needs at least one block size");
  const auto trace = [&](int64_t size) {
    const Sizes points = (detail::UserScope(), grid(size));
    return BlockTracer::trace(points, [&] { body(size); });
  };
  detail::BlockLaunch first = trace(block_sizes.front());
  static auto& fastest = *new std::map<std::tuple<std::array<uint64_t, 2>, std::vector<int64_t>, bool>, int64_t>;
  const std::tuple key(call_attributes(first.callee, detail::current_origin())[ir::attr::kCallee]->digest, block_sizes,
                       first.device.is_cuda());
  if (!fastest.contains(key)) {
    std::vector<double> seconds;
    for (const int64_t size : block_sizes) seconds.push_back(time_launch(trace(size)));
    fastest[key] = block_sizes[std::ranges::min_element(seconds) - seconds.begin()];
  }
  const int64_t chosen = fastest[key];
  record_launch(chosen == block_sizes.front() ? std::move(first) : trace(chosen));
  return chosen;
}

Tensor block::program_id(int axis, Location where) {
  const OpScope scope("program_id", where);
  if (axis < 0 || axis >= ir::kGridAxes) detail::fail("a grid has no axis {}", axis);
  return detail::make_tensor({BlockTracer::current().ids[axis]});
}

Tensor block::load(const Tensor& memory, const Tensor& offsets, const Tensor& mask, const Scalar& other,
                   Location where) {
  const OpScope scope("load", where);
  BlockTracer& tracer = BlockTracer::current();
  const Tensor filler = detail::to_stored_value(other, BlockTracer::dtype_of(memory), {});
  return detail::make_tensor({tracer.access(ir::Op::Load, memory, offsets, mask, filler)});
}

void block::store(const Tensor& memory, const Tensor& offsets, const Tensor& value, const Tensor& mask,
                  Location where) {
  const OpScope scope("store", where);
  BlockTracer::current().access(ir::Op::Store, memory, offsets, mask,
                                detail::cast(value, BlockTracer::dtype_of(memory)));
}

}  // namespace hagane
