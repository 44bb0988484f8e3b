// Graphs of any number of ops, in the shapes that make a compiler recurse or search.
#pragma once

#include <hagane/hagane.h>

#include <array>
#include <cmath>
#include <string_view>
#include <vector>

namespace large_graphs {

namespace hg = hagane;
using hg::Tensor;
using Tensors = std::vector<Tensor>;

constexpr int64_t kWidth = 8;

/// Every step is small, so that neither values nor gradients vanish or explode.
struct Shape {
  std::string_view name;
  int ops_per_step;
  Tensors (*run)(const Tensors& inputs, int steps);
  bool has_input_per_step = false;

  /// Square matrices that require grad, or with `has_input_per_step` one more for each step.
  Tensors inputs(int steps, hg::DType dtype) const {
    Tensors all;
    for (int input = 0; input < 2 + (has_input_per_step ? steps : 0); ++input) {
      std::vector<double> elements(kWidth * kWidth);
      for (size_t i = 0; i < elements.size(); ++i) elements[i] = std::sin(static_cast<double>(i * i + input));
      all.push_back(dtype == hg::DType::Float64
                        ? hg::tensor(elements, {kWidth, kWidth})
                        : hg::tensor(std::vector<float>(elements.begin(), elements.end()), {kWidth, kWidth}));
      all.back().requires_grad_();
    }
    return all;
  }
};

inline Tensors pointwise_chain(const Tensors& inputs, int steps) {
  Tensor x = inputs[0];
  for (int step = 0; step < steps; ++step) x = x + hg::tanh(x * inputs[1]) * (1.0 / steps);
  return {x};
}

/// Residual matmuls and reductions with one weight.
inline Tensors recurrence(const Tensors& inputs, int steps) {
  Tensor state = inputs[0];
  for (int step = 0; step < steps; ++step) {
    const Tensor update = hg::tanh(hg::matmul(state, inputs[1]));
    state = state + (update - update.mean({1}, true)) * (1.0 / steps);
  }
  return {state};
}

/// A recurrence that reads one row of a tensor at each step, and stacks all its states.
inline Tensors sequence(const Tensors& inputs, int steps) {
  const Tensor items = inputs[0].repeat({steps, 1}).view({steps, kWidth, kWidth});
  Tensors states = {inputs[0]};
  for (const Tensor& item : items.unbind(0))
    states.push_back(states.back() + hg::tanh(hg::matmul(states.back(), inputs[1]) + item) * (1.0 / steps));
  return {hg::stack(states)};
}

inline Tensors branches(const Tensors& inputs, int steps) {
  Tensor total = inputs[1].sum({1});
  for (int step = 0; step < steps; ++step) total = total + hg::tanh(inputs[0] * (1 + 1.0 / (step + 1))).sum({1});
  return {total};
}

inline Tensors many_ports(const Tensors& inputs, int steps) {
  Tensors outputs;
  for (int step = 0; step < steps; ++step) outputs.push_back(hg::tanh(inputs[2 + step] * inputs[0] + inputs[1]) * 2);
  return outputs;
}

inline Tensors view_chain(const Tensors& inputs, int steps) {
  Tensor x = inputs[0] * inputs[1];
  for (int step = 0; step < steps; ++step) x = x.t().reshape({2, -1}).t().reshape({kWidth, kWidth});
  return {x * inputs[1]};
}

inline Tensors write_chain(const Tensors& inputs, int steps) {
  const Tensor x = inputs[0].clone();
  for (int step = 0; step < steps; ++step)
    x[step % kWidth].add_(hg::tanh(x[(step + 3) % kWidth] + inputs[1][step % 2]) * (1.0 / steps));
  return {x};
}

inline Tensors checkpoints(const Tensors& inputs, int steps) {
  const auto block = [=](const Tensor& x, const Tensor& w) { return x + hg::tanh(hg::matmul(x, w)) * (1.0 / steps); };
  Tensor state = inputs[0];
  for (int step = 0; step < steps; ++step) state = hg::checkpoint(block, state, inputs[1]);
  return {state};
}

constexpr std::array<Shape, 8> kShapes = {{{"pointwise", 4, pointwise_chain},
                                           {"recurrence", 6, recurrence},
                                           {"sequence", 6, sequence},
                                           {"branches", 4, branches},
                                           {"ports", 4, many_ports, true},
                                           {"views", 4, view_chain},
                                           {"writes", 7, write_chain},
                                           {"checkpoints", 4, checkpoints}}};

inline Tensor loss_of(const Tensors& outputs) { return hg::cat(outputs).sum(); }

enum class Way : uint8_t {
  Lazy,      // uncompiled, with the tape
  Compiled,  // a forward and a backward program
  Step,      // one program with `backward()` inside
};

/// Gives the loss, and leaves its gradient at each input.
inline double differentiate(const Shape& shape, const Tensors& inputs, int steps, Way way) {
  const auto forward = [&](const Tensors& arguments) { return shape.run(arguments, steps); };
  const auto step = [&](const Tensors& arguments) {
    const Tensor loss =
        loss_of(way == Way::Compiled ? hg::compile(forward, {.fullgraph = true})(arguments) : forward(arguments));
    loss.backward();
    return loss.detach();
  };
  const Tensor loss = way == Way::Step ? hg::compile(step, {.fullgraph = true})(inputs) : step(inputs);
  hg::synchronize();
  return loss.item<double>();
}

}  // namespace large_graphs
