// A small GPT and its training step. model.py is its twin in PyTorch.
#pragma once

#include <hagane/hagane.h>

namespace char_gpt {

namespace hg = hagane;

inline constexpr int64_t kBatch = 12;
inline constexpr double kLearningRate = 1e-3;
inline constexpr double kMaxGradientNorm = 1;

struct Config {
  int64_t vocabulary = 65;
  int64_t context = 64;
  int64_t width = 128;
  int64_t heads = 4;
  int64_t layers = 4;
};

class Block : public hg::nn::Layer {
 public:
  explicit Block(const Config& config);

 protected:
  hg::Tensor forward(const hg::Tensor& input) override;

 private:
  hg::Tensor attend(const hg::Tensor& x);

  int64_t heads_;
  hg::nn::Child<hg::nn::LayerNorm> attention_norm_;
  hg::nn::Child<hg::nn::Linear> qkv_;
  hg::nn::Child<hg::nn::Linear> attention_out_;
  hg::nn::Child<hg::nn::LayerNorm> mlp_norm_;
  hg::nn::Child<hg::nn::Linear> mlp_in_;
  hg::nn::Child<hg::nn::Linear> mlp_out_;
};

/// From tokens [batch, length] to the logits of the token after each, [batch, length, vocabulary].
class Model : public hg::nn::Layer {
 public:
  explicit Model(const Config& config);

  hg::Tensor loss(const hg::Tensor& tokens, const hg::Tensor& targets);

 protected:
  hg::Tensor forward(const hg::Tensor& tokens) override;

 private:
  hg::nn::Child<hg::nn::Embedding> tokens_;
  hg::nn::Child<hg::nn::Embedding> positions_;
  hg::nn::Child<hg::nn::Sequential> blocks_;
  hg::nn::Child<hg::nn::LayerNorm> norm_;
  hg::nn::Child<hg::nn::Linear> head_;
};

hg::optim::AdamW make_optimizer(const Model& model);

/// Forward, backward, clipping and the update. Gives the loss before the update.
hg::Tensor train_step(Model& model, hg::optim::Optimizer& optimizer, const hg::Tensor& tokens,
                      const hg::Tensor& targets);

/// `train_step` as one program, called with tokens and targets.
inline auto compile_step(Model& model, hg::optim::Optimizer& optimizer) {
  return hg::compile([&](const hg::Tensor& tokens,
                         const hg::Tensor& targets) { return train_step(model, optimizer, tokens, targets); },
                     {.fullgraph = true});
}

}  // namespace char_gpt
