// The layers that are one op each.

#include <hagane/nn.h>
#include <hagane/ops.h>

#include <cmath>

#include "frontend/dispatch.h"

namespace hagane::nn {

using detail::fail;
using detail::OpScope;

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options, Location where) {
  const OpScope scope("Linear", where);
  const double bound = in_features > 0 ? 1 / std::sqrt(in_features) : 0;
  const auto initial = [&](const Sizes& sizes) { return zeros(sizes, options.dtype).uniform_(-bound, bound); };
  weight = register_parameter("weight", initial({out_features, in_features}));
  bias = register_parameter("bias", options.bias ? initial({out_features}) : Tensor());
}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight, bias, call_site()); }

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options, Location where)
    : padding_idx_(options.padding_idx) {
  const OpScope scope("Embedding", where);
  const Tensor table = randn({num_embeddings, embedding_dim}, options.dtype);
  if (padding_idx_) table[*padding_idx_].zero_();
  weight = register_parameter("weight", table);
}

Tensor Embedding::forward(const Tensor& input) { return embedding(input, weight, padding_idx_, call_site()); }

LayerNorm::LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options, Location where)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  const OpScope scope("LayerNorm", where);
  const bool scales = options.elementwise_affine;
  weight = register_parameter("weight", scales ? ones(normalized_shape_, options.dtype) : Tensor());
  bias = register_parameter("bias", scales && options.bias ? zeros(normalized_shape_, options.dtype) : Tensor());
}

Tensor LayerNorm::forward(const Tensor& input) {
  return layer_norm(input, normalized_shape_, weight, bias, eps_, call_site());
}

RMSNorm::RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options, Location where)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  const OpScope scope("RMSNorm", where);
  weight = register_parameter("weight", options.elementwise_affine ? ones(normalized_shape_, options.dtype) : Tensor());
}

Tensor RMSNorm::forward(const Tensor& input) { return rms_norm(input, normalized_shape_, weight, eps_, call_site()); }

Tensor Flatten::forward(const Tensor& input) { return input.flatten(start_dim_, end_dim_, call_site()); }

Dropout::Dropout(double p, Location where) : p_(p) {
  const OpScope scope("Dropout", where);
  if (!(p >= 0 && p <= 1)) fail("the probability must be between 0 and 1, not {}", p);
}

Tensor Dropout::forward(const Tensor& input) { return dropout(input, p_, p_ > 0 && is_training(), call_site()); }

Tensor ReLU::forward(const Tensor& input) { return relu(input, call_site()); }

Tensor SiLU::forward(const Tensor& input) { return silu(input, call_site()); }

Tensor Sigmoid::forward(const Tensor& input) { return sigmoid(input, call_site()); }

Tensor Tanh::forward(const Tensor& input) { return tanh(input, call_site()); }

Tensor GELU::forward(const Tensor& input) { return gelu(input, approximate_, call_site()); }

}  // namespace hagane::nn
