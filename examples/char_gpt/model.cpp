#include "examples/char_gpt/model.h"

namespace char_gpt {

using hg::Tensor;
namespace nn = hg::nn;

Block::Block(const Config& config)
    : heads_(config.heads),
      attention_norm_(register_module("attention_norm", nn::LayerNorm(config.width))),
      qkv_(register_module("qkv", nn::Linear(config.width, 3 * config.width))),
      attention_out_(register_module("attention_out", nn::Linear(config.width, config.width))),
      mlp_norm_(register_module("mlp_norm", nn::LayerNorm(config.width))),
      mlp_in_(register_module("mlp_in", nn::Linear(config.width, 4 * config.width))),
      mlp_out_(register_module("mlp_out", nn::Linear(4 * config.width, config.width))) {}

Tensor Block::attend(const Tensor& x) {
  const Tensor parts = qkv_(x).unflatten(-1, {3, heads_, -1}).permute({2, 0, 3, 1, 4});
  const Tensor mixed = scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true);
  return attention_out_(mixed.transpose(1, 2).reshape(x.sizes()));
}

Tensor Block::forward(const Tensor& input) {
  const Tensor x = input + attend(attention_norm_(input));
  return x + mlp_out_(gelu(mlp_in_(mlp_norm_(x))));
}

Model::Model(const Config& config)
    : tokens_(register_module("tokens", nn::Embedding(config.vocabulary, config.width))),
      positions_(register_module("positions", nn::Embedding(config.context, config.width))),
      blocks_(register_module("blocks", nn::Sequential())),
      norm_(register_module("norm", nn::LayerNorm(config.width))),
      head_(register_module("head", nn::Linear(config.width, config.vocabulary))) {
  for (int64_t layer = 0; layer < config.layers; ++layer) blocks_->append(Block(config));
}

Tensor Model::forward(const Tensor& tokens) {
  return head_(norm_(blocks_(tokens_(tokens) + positions_(hg::arange(tokens.size(1), tokens.device())))));
}

Tensor Model::loss(const Tensor& tokens, const Tensor& targets) {
  return cross_entropy((*this)(tokens).flatten(0, 1), targets.flatten());
}

hg::optim::AdamW make_optimizer(const Model& model) {
  return hg::optim::AdamW(model.parameters(), {.lr = kLearningRate, .betas = {0.9, 0.99}, .weight_decay = 0.1});
}

Tensor train_step(Model& model, hg::optim::Optimizer& optimizer, const Tensor& tokens, const Tensor& targets) {
  optimizer.zero_grad();
  const Tensor loss = model.loss(tokens, targets);
  loss.backward();
  hg::optim::clip_grad_norm_(model.parameters(), kMaxGradientNorm);
  optimizer.step();
  // Gradients that do not outlive the step need no memory of their own.
  optimizer.zero_grad();
  return loss.detach();
}

}  // namespace char_gpt
