// A few steps of training a transformer, in each way of compiling it.
#pragma once

#include "tests/frontend/checks.h"

struct TinyTransformer : hg::nn::Layer {
  hg::nn::Child<hg::nn::Embedding> tokens = register_module("tokens", hg::nn::Embedding(11, 16));
  hg::nn::Child<hg::nn::TransformerEncoderLayer> block =
      register_module("block", hg::nn::TransformerEncoderLayer(16, 2, {.dim_feedforward = 16, .batch_first = true}));
  hg::nn::Child<hg::nn::Linear> head = register_module("head", hg::nn::Linear(16, 11, {.bias = false}));

  TinyTransformer() { head->weight = tokens->weight; }
  Tensor forward(const Tensor& x) override { return head(block(tokens(x), {.is_causal = true})); }
};

enum class Compiling : uint8_t { Nothing, Model, WholeStep, ReplayedStep };

struct Run {
  Tensor losses;
  Tensor weights;
  int64_t late_compiles;
};

/// The model has dropout, so the random bits have to be the same too.
inline Run train(Compiling compiling, hg::Device device = {}, int steps = 12) {
  hg::manual_seed(3);
  TinyTransformer model;
  hg::optim::AdamW optimizer(model.parameters());
  model.to(device);
  const auto compiled_model = hg::compile(model, {.fullgraph = true});
  const auto step = [&](Tensor x, Tensor y) {
    optimizer.zero_grad();
    const Tensor logits = compiling == Compiling::Model ? compiled_model(x) : model(x);
    Tensor loss = hg::cross_entropy(logits.flatten(0, 1), y.flatten());
    loss.backward();
    hg::optim::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    return loss;
  };
  const hg::Mode mode = compiling == Compiling::ReplayedStep ? hg::Mode::ReduceOverhead : hg::Mode::Default;
  const auto compiled_step = hg::compile(step, {.mode = mode, .fullgraph = true, .max_recompiles = 0});
  const Tensor text = (hg::arange(4 * 7).view({4, 7}) * 3 % 11).to(device);
  hg::synchronize();

  Values losses;
  int64_t compiles = 0;
  for (int i = 0; i < steps; ++i) {
    if (i == 3) compiles = hg::compile_count();
    optimizer.set_lr(0.05 / (1 + 0.1 * i));
    const Tensor x = text.slice(1, 0, -1);
    const Tensor y = text.slice(1, 1);
    losses.push_back((compiling >= Compiling::WholeStep ? compiled_step(x, y) : step(x, y)).item<double>());
  }
  return {hg::tensor(losses), model.tokens->weight, hg::compile_count() - compiles};
}
