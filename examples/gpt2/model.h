#pragma once

#include <hagane/hagane.h>

namespace gpt2 {

namespace hg = hagane;

/// What config.json says about the model.
struct Config {
  int64_t vocabulary;
  int64_t context;
  int64_t width;
  int64_t inner_width;
  int64_t heads;
  int64_t layers;
  double epsilon;
  int64_t end_of_text;

  static Config read(const std::string& path);
};

/// GPT-2 for one sequence, with the keys and values of the tokens so far.
class Model {
 public:
  /// Reads config.json and model.safetensors from `folder`, as Hugging Face stores them. With `int8`, it keeps the
  /// matrices that tokens are multiplied by in 8 bits.
  explicit Model(const std::string& folder, hg::Device device = {}, bool int8 = false);

  const Config& config() const { return config_; }

  /// Takes in `tokens`, which stand from `position` on, and gives the logits of the token after them. It writes
  /// their keys and values into the cache, whose earlier positions must have been filled.
  hg::Tensor logits(const hg::Tensor& tokens, const hg::Size& position) const;
  /// Likewise from the start of a text, with the logits after each of the tokens.
  hg::Tensor all_logits(const hg::Tensor& tokens) const;

 private:
  /// A norm's scale and shift, or a matrix of [outputs, inputs] and its bias.
  struct Affine {
    hg::Tensor weight, bias;
    hg::Tensor scale = {};  // of each row, if the matrix is int8

    Affine quantized() const;
    hg::Tensor operator()(const hg::Tensor& x) const;
  };

  struct Block {
    Affine attention_norm, qkv, attention_out, mlp_norm, mlp_in, mlp_out;
    hg::Tensor keys, values;  // [heads, context, width / heads]
  };

  hg::Tensor normalize(const hg::Tensor& x, const Affine& norm) const;
  hg::Tensor attend(const hg::Tensor& x, const Block& block, const hg::Size& position) const;
  void quantize_head();
  hg::Tensor predict(const hg::Tensor& x) const;
  hg::Tensor transform(const hg::Tensor& tokens, const hg::Size& position) const;

  Config config_;
  hg::Tensor tokens_, positions_;
  std::vector<Block> blocks_;
  Affine norm_, head_;
  /// With int8: the few features that the last norm makes huge, and their weights in the head, which stay float32.
  hg::Tensor outliers_, outlier_weights_;
};

}  // namespace gpt2
