// The standard layers, with PyTorch's parameter names and initialisation.
#pragma once

#include <hagane/layer.h>

namespace hagane::nn {

struct LinearOptions {
  bool bias = true;
  DType dtype = DType::Float32;
};

class Linear : public Layer {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {},
         Location where = Location::current());

  Parameter weight;  // [out_features, in_features]
  Parameter bias;

 protected:
  Tensor forward(const Tensor& input) override;
};

struct EmbeddingOptions {
  /// A row that starts as zeros and gets no gradient.
  std::optional<int64_t> padding_idx = {};
  DType dtype = DType::Float32;
};

class Embedding : public Layer {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options = {},
            Location where = Location::current());

  Parameter weight;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  std::optional<int64_t> padding_idx_;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  DType dtype = DType::Float32;
};

class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {},
                     Location where = Location::current());

  Parameter weight;
  Parameter bias;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Sizes normalized_shape_;
  double eps_;
};

struct RMSNormOptions {
  /// By default, the precision of the dtype that the norm is computed in.
  std::optional<double> eps = {};
  bool elementwise_affine = true;
  DType dtype = DType::Float32;
};

class RMSNorm : public Layer {
 public:
  explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {},
                   Location where = Location::current());

  Parameter weight;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Sizes normalized_shape_;
  std::optional<double> eps_;
};

class Identity : public Layer {
 protected:
  Tensor forward(const Tensor& input) override { return input; }
};

class Flatten : public Layer {
 public:
  explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1) : start_dim_(start_dim), end_dim_(end_dim) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  int64_t start_dim_;
  int64_t end_dim_;
};

class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5, Location where = Location::current());

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  double p_;
};

class ReLU : public Layer {
 protected:
  Tensor forward(const Tensor& input) override;
};

class SiLU : public Layer {
 protected:
  Tensor forward(const Tensor& input) override;
};

class Sigmoid : public Layer {
 protected:
  Tensor forward(const Tensor& input) override;
};

class Tanh : public Layer {
 protected:
  Tensor forward(const Tensor& input) override;
};

class GELU : public Layer {
 public:
  /// `approximate` is "none" or "tanh".
  explicit GELU(std::string approximate = "none") : approximate_(std::move(approximate)) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  std::string approximate_;
};

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  /// Inputs are [batch, length, width] instead of [length, batch, width].
  bool batch_first = false;
  DType dtype = DType::Float32;
};

/// A bool mask is true where a key is hidden; a float mask is added to the scores.
struct AttentionArguments {
  Tensor key_padding_mask = {};  // [batch, keys]
  bool need_weights = true;
  Tensor attn_mask = {};  // [queries, keys] or [batch * heads, queries, keys]
  bool average_attn_weights = true;
  /// Hides later keys, with or without `attn_mask`.
  bool is_causal = false;
};

/// `attention(query, key, value, {...})` gives the output and, if they are needed, the attention weights.
class MultiheadAttention : public LayerOf<std::tuple<Tensor, Tensor>(const Tensor&, const Tensor&, const Tensor&,
                                                                     const AttentionArguments&)> {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options = {},
                     Location where = Location::current());

  Parameter in_proj_weight;
  Parameter in_proj_bias;
  Child<Linear> out_proj;

 protected:
  std::tuple<Tensor, Tensor> forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                     const AttentionArguments& arguments) override;

 private:
  std::vector<Tensor> project(const std::vector<Tensor>& inputs) const;
  std::tuple<Tensor, Tensor> attend(const std::vector<Tensor>& inputs, const AttentionArguments& arguments) const;

  int64_t embed_dim_;
  int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

struct TransformerEncoderLayerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  /// "relu" or "gelu".
  std::string activation = "relu";
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  DType dtype = DType::Float32;
};

struct EncoderArguments {
  Tensor src_mask = {};
  Tensor src_key_padding_mask = {};
  bool is_causal = false;
};

class TransformerEncoderLayer : public LayerOf<Tensor(const Tensor&, const EncoderArguments&)> {
 public:
  TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerEncoderLayerOptions& options = {},
                          Location where = Location::current());

  Child<MultiheadAttention> self_attn;
  Child<Linear> linear1;
  Child<Dropout> dropout;
  Child<Linear> linear2;
  Child<LayerNorm> norm1;
  Child<LayerNorm> norm2;
  Child<Dropout> dropout1;
  Child<Dropout> dropout2;

 protected:
  Tensor forward(const Tensor& src, const EncoderArguments& arguments) override;

 private:
  bool norm_first_;
  bool uses_gelu_;
};

}  // namespace hagane::nn
