// Recurrent layers, unrolled over the length of their input.

#include <algorithm>

#include "frontend/onnx/operation.h"

namespace hagane::onnx {
namespace {

/// One direction of a layer.
class Cell {
 public:
  Cell(const Operation& op, int64_t direction, int64_t gates, const std::vector<std::string>& activations)
      : op_(op),
        direction_(direction),
        recurrence_(own(op.of_rank(2, 3))),
        hidden_(size_of(recurrence_, 1)),
        bias_(op.has_input(3) ? own(op.of_rank(3, 2)) : filled({op[0].dtype(), 0}, {2 * gates * hidden_})),
        gates_(gates),
        activations_(activations) {
    if (const Attribute* given = op.find("activations")) {
      const auto count = std::ssize(activations);
      if (std::ssize(given->texts) < (direction + 1) * count) fail("has too few activations");
      std::copy_n(given->texts.begin() + direction * count, count, activations_.begin());
    }
  }

  Tensor own(const Tensor& x) const { return element_of(x, 0, direction_); }
  const Expr& hidden() const { return hidden_; }

  /// What the inputs of all steps add to the gates.
  Tensor from_inputs(const Tensor& x) const { return linear(x, own(op_.of_rank(1, 3)), gates(bias_, 0, gates_)); }

  Tensors plain_step(const Tensor& input, const Tensors& state) const {
    return {activate(0, input + from_state(state[0], 0, 1))};
  }

  Tensors gru_step(const Tensor& input, const Tensors& state) const {
    const Tensor& h = state[0];
    const Tensor opened = activate(0, gates(input, 0, 2) + from_state(h, 0, 2));
    const Tensor update = gates(opened, 0);
    const Tensor reset = gates(opened, 1);
    const Tensor recalled = op_.flag("linear_before_reset") ? reset * from_state(h, 2, 1) : from_state(reset * h, 2, 1);
    return {(1 - update) * activate(1, gates(input, 2) + recalled) + update * h};
  }

  // The gates are input, output, forget and cell.
  Tensors lstm_step(const Tensor& input, const Tensors& state) const {
    const Tensor sums = input + from_state(state[0], 0, 4);
    const auto gate = [&](int64_t index, const Tensor& cell) {
      const Tensor sum = gates(sums, index);
      return activate(0, op_.has_input(7) ? sum + gates(own(op_[7]), index) * cell : sum);
    };
    const Tensor admitted = gate(0, state[1]);
    const Tensor kept = op_.flag("input_forget") ? 1 - admitted : gate(2, state[1]);
    const Tensor cell = kept * state[1] + admitted * activate(1, gates(sums, 3));
    return {gate(1, cell) * activate(2, cell), cell};
  }

 private:
  Tensor gates(const Tensor& x, int64_t first, int64_t count = 1, int64_t axis = -1) const {
    return part_of(x, axis, first * hidden_, count * hidden_);
  }

  Tensor from_state(const Tensor& h, int64_t first, int64_t count) const {
    return linear(h, gates(recurrence_, first, count, 0), gates(bias_, gates_ + first, count));
  }

  /// The last activation of an LSTM is not clipped.
  Tensor activate(size_t index, Tensor x) const {
    if (op_.find("clip") != nullptr && index < 2) x = clamp(x, -op_.real("clip"), op_.real("clip"));
    const std::string& name = activations_[index];
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    if (name != "Relu") fail("the activation {} is not supported", quote(name));
    return relu(x);
  }

  const Operation& op_;
  int64_t direction_;
  Tensor recurrence_;
  Expr hidden_;
  Tensor bias_;
  int64_t gates_;
  std::vector<std::string> activations_;
};

struct Layer {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  Tensors (Cell::*step)(const Tensor& input, const Tensors& state) const;

  /// The outputs [steps, batch, hidden], and then the last states.
  Tensors run_direction(const Operation& op, int64_t direction, bool is_reversed) const {
    const auto time_first = [&](const Tensor& x) { return op.flag("layout") ? permuted(x, {1, 0, 2}) : x; };
    const Cell cell(op, direction, gates, activations);
    const Tensor inputs = cell.from_inputs(time_first(op.of_rank(0, 3)));
    const Tensor blank = filled({inputs.dtype(), 0}, {size_of(inputs, 1), cell.hidden()});
    Tensors state;
    for (size_t i = 5; i < 5 + states; ++i) state.push_back(op.has_input(i) ? cell.own(time_first(op[i])) : blank);

    const int64_t count = op.unrolled_steps(size_of(inputs, 0));
    Tensors outputs(count);
    for (int64_t done = 0; done < count; ++done) {
      const int64_t time = is_reversed ? count - 1 - done : done;
      Tensors next = (cell.*step)(element_of(inputs, 0, time), state);
      outputs[time] = next[0];
      if (op.has_input(4)) {
        const Tensor is_running = along_axis(op[4], 0, 2) > time;
        outputs[time] = where(is_running, next[0], 0);
        for (size_t i = 0; i < states; ++i) next[i] = where(is_running, next[i], state[i]);
      }
      state = std::move(next);
    }
    state.insert(state.begin(), stack(outputs));
    return state;
  }

  Tensors run(const Operation& op) const {
    const std::string_view direction = op.choice("direction", {"forward", "reverse", "bidirectional"});
    Tensors results = run_direction(op, 0, direction == "reverse");
    const Tensors backwards = direction == "bidirectional" ? run_direction(op, 1, true) : Tensors();
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = stack(backwards.empty() ? Tensors{results[i]} : Tensors{results[i], backwards[i]}, -3);
      if (op.flag("layout")) results[i] = with_axis_at(results[i], -2, 0);
    }
    return results;
  }
};

}  // namespace

Importers recurrent_ops() {
  return {
      {"GRU", [](const Operation& op) { return Layer{3, 1, {"Sigmoid", "Tanh"}, &Cell::gru_step}.run(op); }},
      {"LSTM", [](const Operation& op) { return Layer{4, 2, {"Sigmoid", "Tanh", "Tanh"}, &Cell::lstm_step}.run(op); }},
      {"RNN", [](const Operation& op) { return Layer{1, 1, {"Tanh"}, &Cell::plain_step}.run(op); }},
  };
}

}  // namespace hagane::onnx
