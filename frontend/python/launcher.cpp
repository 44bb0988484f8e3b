#include "frontend/python/launcher.h"

#include <algorithm>
#include <utility>

#include "frontend/python/conversions.h"
#include "frontend/python/torch_threads.h"

namespace hagane::python {
namespace {

/// A pause takes the GIL and wakes the workers again, which is worth it only for this much memory.
constexpr int64_t kLeastReleasedBytes = int64_t{16} << 20;

}  // namespace

Launcher::Extents::Extents(nb::handle sizes) : sizes_(to_shape(sizes)) {
  if (std::ranges::all_of(sizes_, &ir::Expr::is_constant)) fixed_ = from_shape(sizes_);
}

nb::object Launcher::Extents::at(std::span<const int64_t> symbols) const {
  if (fixed_.is_valid()) return fixed_;
  ir::Shape values;
  values.reserve(sizes_.size());
  for (const ir::Expr& size : sizes_) values.emplace_back(evaluate(size, symbols));
  return from_shape(values);
}

Launcher::Port::Port(nb::handle layout, const ir::TensorType& type)
    : dtype(layout[0]),
      element(TensorView::Element::of(type.dtype)),
      sizes(layout[1]),
      strides(layout[2]),
      bytes(byte_count(type)) {}

Launcher::Launcher(const ir::Graph& graph, codegen::Compiled compiled, const nb::list& inputs, const nb::list& outputs,
                   const nb::object& tensors, std::optional<Gpu> gpu)
    : compiled_(std::move(compiled)),
      gpu_(std::move(gpu)),
      device_{gpu_ ? TensorView::Device::kCuda : TensorView::Device::kCpu, gpu_ ? gpu_->index() : 0},
      symbol_count_(graph.symbols.size()),
      updates_(!graph.updates.empty()),
      torch_device_(tensors.attr("device_at")(gpu_ ? nb::cast(gpu_->index()) : nb::none())),
      allocate_(gpu_ ? gpu_->allocate() : nb::object(tensors.attr("allocate"))),
      zeros_(tensors.attr("zeros")),
      conform_(tensors.attr("conform")),
      duplicate_(tensors.attr("duplicate")),
      write_back_(tensors.attr("write_back")),
      is_neg_(tensors.attr("is_neg")) {
  ir::ensure(inputs.size() == graph.inputs().size() && outputs.size() == graph.outputs.size(), "a port has no layout");
  for (size_t i = 0; i < inputs.size(); ++i) inputs_.emplace_back(inputs[i], graph.type(graph.inputs()[i].value));
  for (size_t i = 0; i < outputs.size(); ++i) outputs_.emplace_back(outputs[i], graph.type(graph.outputs[i].value));
  for (const ir::Update& update : graph.updates) inputs_[update.input].updated = true;
  if (!gpu_) find_last_uses();
}

void Launcher::find_last_uses() {
  const std::vector<runtime::Step>& steps = compiled_.program->steps();
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const auto [space, index] : steps[step].buffers) {
      if (space == runtime::Buffer::Space::Input) inputs_[index].used_until = step + 1;
    }
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].used_until < std::ssize(steps)) by_last_use_.push_back(i);
  }
  std::ranges::sort(by_last_use_, {}, [&](size_t i) { return inputs_[i].used_until; });
}

void* Launcher::address_if_fit(nb::handle tensor, const Port& port, std::span<const int64_t> symbols) const {
  const std::optional<TensorView> view = view_(tensor);
  if (!view || view->device != device_ || view->element != port.element) return nullptr;
  if (std::cmp_not_equal(view->rank, port.sizes.rank())) return nullptr;
  for (int axis = 0; axis < view->rank; ++axis) {
    if (view->sizes[axis] != port.sizes.at(axis, symbols)) return nullptr;
    if (view->sizes[axis] != 1 && view->strides[axis] != port.strides.at(axis, symbols)) return nullptr;
  }
  return is_neg_(tensor).is(Py_False) ? view->address() : nullptr;
}

/// The updated inputs whose memory reaches into that of another input.
std::vector<bool> Launcher::find_overlaps(std::span<void* const> addresses, std::span<const int64_t> symbols) const {
  struct Range {
    uintptr_t begin, end;
    size_t input;
  };
  std::vector<Range> ranges;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto begin = reinterpret_cast<uintptr_t>(addresses[i]);
    if (const int64_t bytes = evaluate(inputs_[i].bytes, symbols); bytes > 0)
      ranges.push_back({begin, begin + bytes, i});
  }
  std::ranges::sort(ranges, {}, &Range::begin);

  std::vector<bool> overlaps(inputs_.size());
  uintptr_t reached = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto [begin, end, input] = ranges[i];
    const bool touches = begin < reached || (i + 1 < ranges.size() && ranges[i + 1].begin < end);
    overlaps[input] = touches && inputs_[input].updated;
    reached = std::max(reached, end);
  }
  return overlaps;
}

Launcher::Releases Launcher::plan_releases(std::span<const nb::object> held, std::span<const int64_t> symbols) const {
  Releases releases;
  std::vector<size_t> batch;
  int64_t bytes = 0;
  for (const size_t i : by_last_use_) {
    if (Py_REFCNT(held[i].ptr()) > 1) continue;
    batch.push_back(i);
    bytes += evaluate(inputs_[i].bytes, symbols);
    if (bytes < kLeastReleasedBytes) continue;
    releases.pauses.push_back(inputs_[i].used_until);
    releases.inputs.push_back(std::exchange(batch, {}));
    bytes = 0;
  }
  return releases;
}

void Launcher::run_on_cpu(const runtime::Arguments& arguments, std::span<nb::object> held) const {
  const Releases releases = plan_releases(held, arguments.symbols);
  const auto release = [&](size_t pause) {
    const nb::gil_scoped_acquire locked;
    for (const size_t i : releases.inputs[pause]) held[i].reset();
  };
  const nb::gil_scoped_release unlocked;
  follow_torch_thread_count();
  if (releases.pauses.empty()) {
    compiled_.program->run(arguments.inputs, arguments.outputs, arguments.symbols);
  } else {
    compiled_.program->run(arguments, releases.pauses, release);
  }
}

nb::list Launcher::run(nb::list inputs, const std::vector<int64_t>& symbols, size_t trusted) const {
  ir::ensure(inputs.size() == inputs_.size() && symbols.size() == symbol_count_, "a launch has the wrong arguments");
  std::optional<Gpu::Scope> scope;
  if (gpu_) scope.emplace(*gpu_);
  std::vector<nb::object> held(inputs_.size());
  std::vector<void*> addresses(inputs_.size());
  std::vector<std::pair<nb::object, nb::object>> stand_ins;  // an updated input, and the copy that is written for it
  const auto replace = [&](size_t i, nb::object copy) {
    if (inputs_[i].updated && !copy.is(held[i])) stand_ins.emplace_back(held[i], copy);
    addresses[i] = view_.address(copy);
    held[i] = std::move(copy);
  };

  // Dynamo's guards vouch for the user's tensors, but not for what a fallback or a saved-tensor hook returns.
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Port& port = inputs_[i];
    const bool is_missing = inputs[i].is_none() && !port.updated;
    held[i] = is_missing ? zeros_(evaluate(port.bytes, symbols), torch_device_) : inputs[i];
    const bool is_trusted = is_missing || i + trusted >= inputs_.size();
    addresses[i] = is_trusted ? view_.address(held[i]) : address_if_fit(held[i], port, symbols);
    if (is_trusted || addresses[i] != nullptr) continue;
    replace(i, conform_(held[i], port.sizes.at(symbols), port.strides.at(symbols), port.dtype, torch_device_));
  }
  inputs.clear();
  if (updates_) {
    const std::vector<bool> overlaps = find_overlaps(addresses, symbols);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (overlaps[i]) replace(i, duplicate_(held[i], inputs_[i].strides.at(symbols)));
    }
  }

  nb::list outputs;
  std::vector<void*> output_addresses;
  output_addresses.reserve(outputs_.size());
  for (const Port& port : outputs_) {
    const nb::object output = allocate_(port.sizes.at(symbols), port.strides.at(symbols), port.dtype);
    output_addresses.push_back(view_.address(output));
    outputs.append(output);
  }

  const runtime::Arguments arguments{addresses, output_addresses, symbols};
  if (gpu_) {
    gpu_->run(*compiled_.cuda_program, arguments);
  } else {
    run_on_cpu(arguments, held);
  }
  for (const auto& [original, copy] : stand_ins) write_back_(original, copy);
  return outputs;
}

}  // namespace hagane::python
