#include "examples/gpt2/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "examples/gpt2/json_file.h"

namespace gpt2 {

using hg::Tensor;

Config Config::read(const std::string& path) {
  const nlohmann::json json = read_json_object(path);
  const auto refuse = [&](std::string_view why) { throw std::runtime_error(fmt::format("{}: {}", path, why)); };
  const auto has = [&](const char* key) { return json.contains(key) && !json[key].is_null(); };
  const auto number = [&](const char* key, int64_t least = 1) {
    constexpr int64_t kMost = 1 << 20;
    if (!has(key) || !json[key].is_number_integer() || json[key] < least || json[key] > kMost) {
      refuse(fmt::format("{} must be a whole number from {} to {}", key, least, kMost));
    }
    return json[key].get<int64_t>();
  };
  const auto require = [&](const char* key, const nlohmann::json& usual) {
    if (has(key) && json[key] != usual)
      refuse(fmt::format("{} must be {}, not {}", key, usual.dump(), json[key].dump()));
  };
  require("model_type", "gpt2");
  require("activation_function", "gelu_new");
  require("scale_attn_weights", true);
  require("scale_attn_by_inverse_layer_idx", false);
  if (has("layer_norm_epsilon") && !json["layer_norm_epsilon"].is_number()) refuse("layer_norm_epsilon is no number");

  const Config config{.vocabulary = number("vocab_size"),
                      .context = number("n_positions"),
                      .width = number("n_embd"),
                      .inner_width = has("n_inner") ? number("n_inner") : 4 * number("n_embd"),
                      .heads = number("n_head"),
                      .layers = number("n_layer"),
                      .epsilon = has("layer_norm_epsilon") ? json["layer_norm_epsilon"].get<double>() : 1e-5,
                      .end_of_text = number("eos_token_id", 0)};
  if (config.width % config.heads != 0) refuse("n_head does not divide n_embd");
  return config;
}

Model::Affine Model::Affine::quantized() const {
  const auto [levels, scales] = hg::quantization::quantize_weight(weight);
  return {levels, bias, scales};
}

Tensor Model::Affine::operator()(const Tensor& x) const {
  return scale.defined() ? hg::quantization::weight_only_linear(x, weight, scale, bias) : linear(x, weight, bias);
}

Model::Model(const std::string& folder, hg::Device device, bool int8) : config_(Config::read(folder + "/config.json")) {
  const std::string path = folder + "/model.safetensors";
  const hg::StateDict stored = hg::load_safetensors(path);
  const auto take = [&](const std::string& name, const std::vector<int64_t>& sizes) {
    auto found = stored.find(name);
    if (found == stored.end()) found = stored.find("transformer." + name);
    if (found == stored.end()) throw std::runtime_error(fmt::format("{} has no tensor {}", path, name));
    if (found->second.sizes().vec() != sizes) {
      throw std::runtime_error(fmt::format("{}: {} has sizes {}, but config.json implies {}", path, name,
                                           found->second.sizes().vec(), sizes));
    }
    return found->second.to(device, hg::DType::Float32);
  };
  const auto affine = [&](const std::string& name, const std::vector<int64_t>& sizes) {
    return Affine{take(name + ".weight", sizes), take(name + ".bias", {sizes.back()})};
  };
  const auto matrix = [&](const std::string& name, const std::vector<int64_t>& sizes) {
    const Affine transposed = affine(name, sizes);
    const Affine layer = {transposed.weight.t(), transposed.bias};
    return int8 ? layer.quantized() : layer;
  };

  const int64_t width = config_.width;
  tokens_ = take("wte.weight", {config_.vocabulary, width});
  positions_ = take("wpe.weight", {config_.context, width});
  head_.weight = stored.contains("lm_head.weight") ? take("lm_head.weight", {config_.vocabulary, width}) : tokens_;
  norm_ = affine("ln_f", {width});
  if (int8) quantize_head();
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    const std::string prefix = fmt::format("h.{}.", layer);
    const hg::Sizes cache = {config_.heads, config_.context, width / config_.heads};
    blocks_.push_back({.attention_norm = affine(prefix + "ln_1", {width}),
                       .qkv = matrix(prefix + "attn.c_attn", {width, 3 * width}),
                       .attention_out = matrix(prefix + "attn.c_proj", {width, width}),
                       .mlp_norm = affine(prefix + "ln_2", {width}),
                       .mlp_in = matrix(prefix + "mlp.c_fc", {width, config_.inner_width}),
                       .mlp_out = matrix(prefix + "mlp.c_proj", {config_.inner_width, width}),
                       .keys = hg::empty(cache, device),
                       .values = hg::empty(cache, device)});
  }
}

// These features reach 200 where most are below 1, so the rounding of their weights would blur all logits.
void Model::quantize_head() {
  constexpr int64_t kOutliers = 8;
  outliers_ = std::get<1>(norm_.weight.abs().topk(std::min(kOutliers, config_.width)));
  outlier_weights_ = head_.weight.t().index_select(0, outliers_).contiguous();
  head_ = Affine{head_.weight * hg::ones_like(norm_.weight).scatter(0, outliers_, 0), {}}.quantized();
}

Tensor Model::predict(const Tensor& x) const {
  const Tensor features = normalize(x, norm_);
  const Tensor logits = head_(features);
  return outliers_.defined() ? logits + matmul(features.index_select(-1, outliers_), outlier_weights_) : logits;
}

Tensor Model::normalize(const Tensor& x, const Affine& norm) const {
  return layer_norm(x, {config_.width}, norm.weight, norm.bias, config_.epsilon);
}

Tensor Model::attend(const Tensor& x, const Block& block, const hg::Size& position) const {
  const hg::Size length = x.size(0);
  const hg::Size end = position + length;
  const Tensor parts = block.qkv(x).unflatten(1, {3, config_.heads, -1}).permute({1, 2, 0, 3});
  block.keys.narrow(1, position, length).copy_(parts[1]);
  block.values.narrow(1, position, length).copy_(parts[2]);
  const Tensor visible = hg::arange(end, x.device()) <= hg::arange(position, end, x.device()).unsqueeze(1);
  const Tensor mixed =
      scaled_dot_product_attention(parts[0], block.keys.narrow(1, 0, end), block.values.narrow(1, 0, end), visible);
  return block.attention_out(mixed.transpose(0, 1).flatten(1));
}

Tensor Model::transform(const Tensor& tokens, const hg::Size& position) const {
  Tensor x = embedding(tokens, tokens_) + positions_.narrow(0, position, tokens.size(0));
  for (const Block& block : blocks_) {
    x = x + attend(normalize(x, block.attention_norm), block, position);
    x = x + block.mlp_out(gelu(block.mlp_in(normalize(x, block.mlp_norm)), "tanh"));
  }
  return x;
}

Tensor Model::logits(const Tensor& tokens, const hg::Size& position) const {
  return predict(transform(tokens, position)[-1]);
}

Tensor Model::all_logits(const Tensor& tokens) const { return predict(transform(tokens, 0)); }

}  // namespace gpt2
