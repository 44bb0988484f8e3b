#include "frontend/distributed/parallel_model.h"

#include <hagane/autograd.h>
#include <hagane/ops.h>

#include <cmath>
#include <map>

#include "frontend/compile/trace.h"
#include "frontend/distributed/collectives.h"
#include "frontend/distributed/shards.h"
#include "frontend/files/file.h"
#include "runtime/allocator.h"

namespace hagane::detail {
namespace {

constexpr double kMegabyte = 1 << 20;

int64_t bucket_bytes_of(double megabytes) {
  if (std::isnan(megabytes) || megabytes < 0) fail("bucket_cap_mb must be 0 or more, not {}", megabytes);
  return static_cast<int64_t>(std::min(megabytes, kMegabyte) * kMegabyte);
}

/// A parameter goes to the innermost wrapped module that has it, or if two are side by side, to unit 0 with the rest.
std::vector<size_t> units_by_module(nn::Module& model, const std::function<bool(const nn::Module&)>& wrap) {
  std::map<const TensorImpl*, size_t> units;
  std::vector<std::string> prefixes = {""};
  for (const auto& [path, module] : model.named_modules()) {
    if (path.empty() || !(UserScope(), wrap(*module))) continue;
    for (const Tensor& parameter : module->parameters()) {
      const auto [entry, is_new] = units.try_emplace(Access::impl(parameter).get());
      const bool is_inside = is_new || (entry->second != 0 && path.starts_with(prefixes[entry->second]));
      entry->second = is_inside ? prefixes.size() : 0;
    }
    prefixes.push_back(path + ".");
  }
  std::vector<size_t> numbers;
  for (const Tensor& parameter : model.parameters()) numbers.push_back(units[Access::impl(parameter).get()]);
  return numbers;
}

std::vector<size_t> units_by_size(const nn::Module& model, int64_t unit_size) {
  std::vector<size_t> numbers;
  size_t unit = 1;
  int64_t size = 0;
  std::string last_module;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const std::string module = name.substr(0, name.rfind('.') + 1);
    if (size >= unit_size && module != last_module) {
      ++unit;
      size = 0;
    }
    numbers.push_back(unit);
    size += parameter.numel();
    last_module = module;
  }
  return numbers;
}

void check_precision(const distributed::MixedPrecision& precision) {
  for (const std::optional<DType> dtype : {precision.param_dtype, precision.reduce_dtype, precision.buffer_dtype}) {
    if (dtype && !is_floating_point(*dtype)) fail("mixed precision takes floating-point dtypes, not {}", *dtype);
  }
}

void mark_sink(const Tensor& parameter, Spread spread) {
  const Base& base = *Access::impl(parameter)->base;
  if (const Edge& sink = base.edge ? base.edge : base.idle_sink) sink.node->spread = spread;
}

}  // namespace

std::shared_ptr<ParallelModel> spread(nn::Module& model, const distributed::DDPOptions& options, Location where) {
  const OpScope scope("DistributedDataParallel", where);
  return std::make_shared<ParallelModel>(model, options);
}

std::shared_ptr<ParallelModel> spread(nn::Module& model, const distributed::FSDPOptions& options, Location where) {
  const OpScope scope("FullyShardedDataParallel", where);
  return std::make_shared<ParallelModel>(model, options);
}

bool ParallelModel::Parameter::has_hooks() const {
  if (Trace* trace = context().trace) trace->guard_history(*impl_of(tensor).base);
  const Edge& edge = Access::impl(tensor)->base->edge;
  return edge && edge.node->hooks;
}

ParallelModel::ParallelModel(nn::Module& model, const distributed::DDPOptions& options)
    : origin(current_origin()),
      group(options.group),
      precision(options.mixed_precision),
      overlaps(options.overlap),
      finds_unused(options.find_unused_parameters),
      repeats_buffers(options.broadcast_buffers),
      bucket_bytes(bucket_bytes_of(options.bucket_cap_mb)),
      module_(model) {
  set_up(std::vector<size_t>(model.parameters().size()));
}

ParallelModel::ParallelModel(nn::Module& model, const distributed::FSDPOptions& options)
    : origin(current_origin()),
      group(options.group),
      precision(options.mixed_precision),
      stage(options.stage),
      overlaps(options.overlap),
      finds_unused(options.find_unused_parameters),
      module_(model) {
  if (stage < 1 || stage > 3) fail("the stage must be 1, 2 or 3, not {}", stage);
  if (options.unit_size < 1) fail("unit_size must be 1 or more, not {}", options.unit_size);
  set_up(options.wrap ? units_by_module(model, options.wrap) : units_by_size(model, options.unit_size));
}

/// A backward pass may still be to come.
ParallelModel::~ParallelModel() {
  constexpr std::string_view kGone = "the wrapper has been destroyed before the backward pass";
  const OpScope scope(origin.op, Location());
  const ScopedValue<Trace*> untraced(context().trace, nullptr);
  const ScopedValue taping(context().grad_enabled, true);
  std::erase(all(), this);
  for (const Unit& unit : units) {
    for (const Parameter& parameter : unit.parameters) {
      const TensorImpl* const impl = Access::impl(parameter.tensor).get();
      const auto has_it = [&](const ParallelModel* other) { return other->places.contains(impl); };
      if (sharding_of(parameter.tensor) == nullptr && std::ranges::none_of(all(), has_it))
        mark_sink(parameter.tensor, Spread::Nothing);
      const Edge& own = impl->base->edge;
      if (!own || !Access::impl(parameter.inlet)) continue;
      const Edge onward = stage == 0 ? own : Edge{without_derivative({own}, 1, kGone)};
      Access::impl(parameter.inlet)->base->edge.node->inputs = {onward};
    }
  }
}

std::vector<ParallelModel*>& ParallelModel::all() {
  static auto& models = *new std::vector<ParallelModel*>;
  return models;
}

ir::Collective ParallelModel::collective(ir::Collective::Kind kind) const {
  return {.kind = kind, .group = GroupAccess::id(group), .bucket_bytes = bucket_bytes, .overlaps = overlaps};
}

ir::Collective ParallelModel::reduction() const {
  ir::Collective made = collective(stage == 0 ? ir::Collective::Kind::AllReduce : ir::Collective::Kind::ReduceScatter);
  made.reduction = ir::Collective::Reduction::Avg;
  return made;
}

DType ParallelModel::reduce_dtype(const Parameter& parameter) const {
  return precision.reduce_dtype.value_or(precision.param_dtype.value_or(parameter.tensor.dtype()));
}

void ParallelModel::require_unchanged() const {
  for (const auto& [name, tensor] : module_.named_parameters()) {
    if (!places.contains(Access::impl(tensor).get()))
      fail("{} has been added or replaced since the model was wrapped; change the model before", quote(name));
  }
  for (const Unit& unit : units) {
    for (const Parameter& parameter : unit.parameters) {
      const bool is_shard = sharding_of(parameter.tensor) != nullptr;
      if (is_shard && stage == 0) fail("another wrapper has sharded the model");
      if (Access::impl(parameter.tensor)->storage->device != device || (stage > 0 && !is_shard))
        fail("a parameter has been moved to another device; move the model before it is wrapped");
    }
  }
}

void ParallelModel::set_micro_step(int64_t step) {
  micro_step.set(step);
  is_boundary.set(step + 1 == accumulation ? 1 : 0);
}

void ParallelModel::set_up(const std::vector<size_t>& unit_numbers) {
  break_graph("a model is spread over ranks");
  check_precision(precision);
  const nn::Named<Tensor> parameters = module_.named_parameters();
  if (parameters.empty()) fail("the model has no parameters");
  device = parameters.front().second.device();
  units.resize(std::ranges::max(unit_numbers) + 1);
  units.front().is_rest = true;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, tensor] = parameters[i];
    if (sharding_of(tensor) != nullptr) fail("{} is a shard already", quote(name));
    if (tensor.device() != device)
      fail("{} is on {}, but {} on {}", quote(name), tensor.device(), quote(parameters.front().first), device);
    std::vector<Parameter>& unit = units[unit_numbers[i]].parameters;
    places[Access::impl(tensor).get()] = {unit_numbers[i], unit.size()};
    unit.push_back({tensor, shape_of(tensor), static_cast<int64_t>(i) + 1});
    if (stage > 0 && unit.back().has_hooks())
      fail("{} has a hook, which expects a whole gradient; register it on the shard afterwards", quote(name));
  }

  const NoGradGuard no_grad;
  buffers_ = module_.buffers();
  for (const Tensor& buffer : buffers_) {
    if (precision.buffer_dtype && is_floating_point(buffer.dtype()) && buffer.dtype() != *precision.buffer_dtype)
      replace_contents(buffer, buffer.to(*precision.buffer_dtype));
  }
  broadcast_buffers();
  synchronize();
  // A unit at a time, so that a rank never has much more than one copy of the model.
  for (Unit& unit : units) {
    std::vector<Tensor> tensors;
    for (const Parameter& parameter : unit.parameters) tensors.push_back(parameter.tensor);
    broadcast(tensors);
    synchronize();
    for (Parameter& parameter : unit.parameters) {
      const Tensor& tensor = parameter.tensor;
      if (stage < 2 && is_floating_point(tensor.dtype()))
        parameter.inlet = zeros({}, {tensor.dtype(), device}).expand(tensor.sizes()).detach().requires_grad_();
      // A shard gets a new sink. Views that were taken earlier still lead to this one.
      mark_sink(tensor, stage == 0 ? Spread::Copies : Spread::Shards);
      if (stage > 0) keep_shard(tensor, group);
    }
    runtime::release_cached_memory();
  }
  synchronize();
  all().push_back(this);
}

void ParallelModel::broadcast_buffers() const {
  const NoGradGuard no_grad;
  broadcast(buffers_);
}

void ParallelModel::broadcast(const std::vector<Tensor>& tensors) const {
  if (tensors.empty() || group.size() == 1) return;
  ir::Collective all = collective(ir::Collective::Kind::Broadcast);
  all.tags.resize(tensors.size());
  std::vector<Value> values;
  std::vector<ir::Shape> shapes;
  for (const Tensor& tensor : tensors) {
    values.push_back(read(impl_of(tensor)).value);
    shapes.push_back(values.back().type().shape);
  }
  values = record_collective(all, std::move(values), shapes, device);
  for (size_t i = 0; i < tensors.size(); ++i) write(impl_of(tensors[i]), {values[i]});
}

}  // namespace hagane::detail

namespace hagane::distributed {

NoSyncGuard::NoSyncGuard(std::shared_ptr<detail::ParallelModel> model)
    : model_(std::move(model)), previous_(model_->is_outside_no_sync.get()) {
  model_->is_outside_no_sync.set(0);
}

NoSyncGuard::~NoSyncGuard() { model_->is_outside_no_sync.set(previous_); }

}  // namespace hagane::distributed
