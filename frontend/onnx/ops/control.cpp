// Ops that hold graphs. Loops are unrolled, which keeps them differentiable.

#include <hagane/transforms.h>

#include "frontend/onnx/operation.h"

namespace hagane::onnx {
namespace {

/// A choice that data makes is a graph break, since a guard on such values would fail at every call.
bool decide(const Tensor& condition) {
  if (condition.numel() != 1) fail("the condition must be one element, not {}", describe(condition));
  return dependence_of(condition) <= Dependence::SmallIntegers ? known_integers(condition)[0] != 0
                                                               : condition.item<bool>();
}

Tensors branch(const Operation& op) {
  const auto run = [&](bool is_set) { return op.run(op.graph(is_set ? "then_branch" : "else_branch"), {}); };
  const Tensor condition = op.scalar(0);
  if (dependence_of(condition) != Dependence::Sizes) {
    try {
      return cond(condition, [&] { return run(true); }, [&] { return run(false); });
    } catch (const Error&) {
      // The branches differ in shape, or the one that is not taken does not suit these inputs.
      if (context().trace == nullptr || context().enclosure != nullptr) throw;
    }
  }
  return run(decide(condition));
}

/// The values that a loop carries, and those that it collects from each step.
class Steps {
 public:
  Steps(const Graph& body, Tensors initial, size_t first_output)
      : carried(std::move(initial)), body_(body), first_output_(first_output) {
    if (body.outputs.size() < first_output + carried.size()) fail("its body has too few outputs");
    collected_.resize(body.outputs.size() - first_output - carried.size());
  }

  void take(const Tensors& outputs) {
    auto output = outputs.begin() + static_cast<int64_t>(first_output_);
    for (Tensor& value : carried) value = folded(*output++);
    for (Tensors& list : collected_) list.push_back(*output++);
  }

  Tensors results() const {
    Tensors all = carried;
    for (const Tensors& list : collected_)
      all.push_back(list.empty() ? no_steps_of(body_.outputs[first_output_ + all.size()]) : stack(list));
    return all;
  }

  Tensors carried;

 private:
  /// A counter becomes a number, or each step would interpret all the steps before it.
  static Tensor folded(const Tensor& value) {
    const bool is_counter = value.dtype() == DType::Int64 && ir::element_count(shape_of(value)) == 1;
    if (!is_counter || dependence_of(value) != Dependence::Sizes) return value;
    return reshaped(number(known_sizes(value)[0]), shape_of(value));
  }

  static Tensor no_steps_of(const Port& port) {
    if (!find_dtype(port.type)) fail("takes no step, and does not declare the type of {}", quote(port.name));
    Shape shape = {0};
    for (const Dimension& dimension : port.shape.value_or(std::vector<Dimension>()))
      shape.emplace_back(dimension.size.value_or(0));
    return filled({*find_dtype(port.type), 0}, shape);
  }

  const Graph& body_;
  size_t first_output_;
  std::vector<Tensors> collected_;
};

Tensors loop(const Operation& op) {
  const Graph& body = op.graph("body");
  Tensors initial = op.inputs();
  initial.erase(initial.begin(), initial.begin() + std::min<int64_t>(2, std::ssize(initial)));
  Steps steps(body, initial, 1);
  const int64_t limit = op.has_input(0) ? known_integers(op.scalar(0))[0] : INT64_MAX;
  Tensor goes_on = op.has_input(1) ? op[1] : filled({DType::Bool, 1});
  for (int64_t step = 0; step < limit && (!op.has_input(1) || decide(goes_on)); ++step) {
    Tensors inputs = {number(step), goes_on};
    inputs.insert(inputs.end(), steps.carried.begin(), steps.carried.end());
    const Tensors outputs = op.run(body, inputs);
    goes_on = outputs[0];
    steps.take(outputs);
  }
  return steps.results();
}

Tensors scan(const Operation& op) {
  const int64_t scanned = op.positive("num_scan_inputs");
  const int64_t carried = std::ssize(op.inputs()) - scanned;
  if (op.opset() < 9) fail("its form of opset 8 is not supported");
  if (carried < 0) fail("has fewer than {} inputs", scanned);
  const auto nth = [&](std::string_view name, int64_t i) {
    const Axes values = op.integers(name);
    return i < std::ssize(values) ? values[i] : 0;
  };
  const auto count_of = [&](int64_t i) { return size_of(op[carried + i], nth("scan_input_axes", i)); };

  Steps steps(op.graph("body"), {op.inputs().begin(), op.inputs().begin() + carried}, 0);
  for (int64_t step = 0, count = guarded(count_of(0)); step < count; ++step) {
    Tensors inputs = steps.carried;
    for (int64_t i = 0; i < scanned; ++i) {
      if (!same_size(count_of(i), count)) fail("the inputs that it scans differ in length");
      const int64_t position = nth("scan_input_directions", i) != 0 ? count - 1 - step : step;
      inputs.push_back(element_of(op[carried + i], nth("scan_input_axes", i), position));
    }
    steps.take(op.run(op.graph("body"), inputs));
  }
  Tensors results = steps.results();
  for (int64_t i = 0; carried + i < std::ssize(results); ++i) {
    Tensor& result = results[carried + i];
    result =
        with_axis_at(nth("scan_output_directions", i) != 0 ? flip(result, 0) : result, 0, nth("scan_output_axes", i));
  }
  return results;
}

}  // namespace

Importers control_ops() { return {{"If", branch}, {"Loop", loop, {0, 1}}, {"Scan", scan}}; }

}  // namespace hagane::onnx
