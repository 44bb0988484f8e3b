#include "frontend/distributed/deepspeed_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "codegen/json_limits.h"
#include "frontend/dispatch.h"
#include "frontend/files/file.h"

namespace hagane::detail {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMostBytes = 1 << 20;
constexpr int64_t kLargestBatch = int64_t{1} << 40;

/// Reads values by dotted keys, and remembers which it has been asked for.
class Reader {
 public:
  explicit Reader(const std::string& path) : file_(path, current_origin()) {
    if (file_.size() > kMostBytes) file_.fail("{} bytes are too many for a configuration", file_.size());
    const std::string text = file_.read(0, file_.size());
    if (const auto fault = codegen::find_json_fault(text)) file_.fail("{}", *fault);
    root_ = Json::parse(text);
    if (!root_.is_object()) file_.fail("a configuration is a JSON object");
  }

  const InputFile& file() const { return file_; }

  /// Null if it is absent. All under it counts as read.
  const Json* take(const std::string& key) {
    const Json* value = &root_;
    for (size_t start = 0; value != nullptr && start <= key.size();) {
      if (!value->is_object()) refuse(key.substr(0, start - 1), *value, "an object");
      sections_.insert(value);
      const size_t end = std::min(key.find('.', start), key.size());
      const auto found = value->find(key.substr(start, end - start));
      value = found != value->end() ? &*found : nullptr;
      start = end + 1;
    }
    taken_.insert(value);
    return value;
  }

  bool flag(const std::string& key, bool otherwise) {
    const Json* const value = take(key);
    if (value != nullptr && !value->is_boolean()) refuse(key, *value, "true or false");
    return value != nullptr ? value->get<bool>() : otherwise;
  }

  double number(const std::string& key, double otherwise) {
    const Json* const value = take(key);
    if (value != nullptr && (!value->is_number() || value->get<double>() < 0))
      refuse(key, *value, "a number from 0 up");
    return value != nullptr ? value->get<double>() : otherwise;
  }

  int64_t integer(const std::string& key, int64_t otherwise, int64_t least, int64_t most) {
    const Json* const value = take(key);
    if (value == nullptr) return otherwise;
    const double real = value->is_number() ? value->get<double>() : NAN;
    if (real != std::floor(real) || real < static_cast<double>(least) || real > static_cast<double>(most))
      refuse(key, *value, fmt::format("an integer from {} to {}", least, most));
    return static_cast<int64_t>(real);
  }

  [[noreturn]] void refuse(const std::string& key, const Json& value, std::string_view wanted) const {
    const std::string text = value.is_string()       ? quote(value.get<std::string>())
                             : value.is_structured() ? fmt::format("this {}", value.type_name())
                                                     : value.dump();
    file_.fail("{} must be {}, not {}", key, wanted, text);
  }

  void refuse_the_rest() const {
    std::string keys;
    list_untaken(root_, "", keys);
    if (!keys.empty())
      file_.fail("Hagane does not honour {}; remove {}", keys, keys.find("\", ") == std::string::npos ? "it" : "them");
  }

 private:
  void list_untaken(const Json& section, const std::string& prefix, std::string& keys) const {
    for (auto item = section.begin(); item != section.end(); ++item) {
      if (taken_.contains(&*item)) continue;
      if (sections_.contains(&*item)) {
        list_untaken(*item, prefix + item.key() + ".", keys);
      } else {
        keys += (keys.empty() ? "" : ", ") + quote(prefix + item.key());
      }
    }
  }

  InputFile file_;
  Json root_;
  std::set<const Json*> taken_;
  std::set<const Json*> sections_;
};

void read_precision(Reader& reader, DeepSpeedConfig& config) {
  const bool fp16 = reader.flag("fp16.enabled", false);
  const bool bf16 = reader.flag("bf16.enabled", false);
  if (fp16 && bf16) reader.file().fail("fp16 and bf16 cannot both be enabled");
  if (fp16 || bf16) config.dtype = fp16 ? DType::Float16 : DType::BFloat16;
  // The settings of what is switched off have no effect in DeepSpeed either.
  for (const std::string section : {"bf16", "fp16"}) {
    if (!reader.flag(section + ".enabled", true)) reader.take(section);
  }
  if (!fp16) return;
  const double fixed = reader.number("fp16.loss_scale", 0);
  const double first = std::ldexp(1.0, static_cast<int>(reader.integer("fp16.initial_scale_power", 16, 0, 127)));
  config.has_fixed_scale = fixed > 0;
  config.scaler = {.init_scale = fixed > 0 ? fixed : first,
                   .growth_interval = reader.integer("fp16.loss_scale_window", 1000, 1, INT32_MAX)};
}

/// Any one or two of the three sizes give the others.
void read_batches(Reader& reader, int ranks, DeepSpeedConfig& config) {
  const int64_t batch = reader.integer("train_batch_size", 0, 1, kLargestBatch);
  int64_t& micro = config.micro_batch = reader.integer("train_micro_batch_size_per_gpu", 0, 1, 1 << 24);
  int64_t& steps = config.accumulation = reader.integer("gradient_accumulation_steps", 0, 1, 1 << 16);
  if (batch == 0 && micro == 0)
    reader.file().fail("train_batch_size or train_micro_batch_size_per_gpu has to be given");
  if (steps == 0) steps = batch > 0 && micro > 0 ? batch / ranks / micro : 1;
  if (micro == 0) micro = batch / ranks / steps;
  if (batch > 0 && batch != micro * steps * ranks) {
    reader.file().fail("train_batch_size is {}, and not {} examples times {} accumulation steps times {} ranks", batch,
                       micro, steps, ranks);
  }
}

void read_optimizer(Reader& reader, DeepSpeedConfig& config) {
  const Json* const type = reader.take("optimizer.type");
  if (type == nullptr) return;
  std::string name = type->is_string() ? type->get<std::string>() : "";
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const double lr = reader.number("optimizer.params.lr", 1e-3);
  const double decay = reader.number("optimizer.params.weight_decay", 0);
  if (name == "sgd") {
    config.optimizer = optim::SGDOptions{lr, reader.number("optimizer.params.momentum", 0),
                                         reader.number("optimizer.params.dampening", 0), decay,
                                         reader.flag("optimizer.params.nesterov", false)};
    return;
  }
  if (name != "adam" && name != "adamw") reader.refuse("optimizer.type", *type, "Adam, AdamW or SGD");
  optim::AdamOptions options = {.lr = lr, .eps = reader.number("optimizer.params.eps", 1e-8), .weight_decay = decay};
  if (const Json* const betas = reader.take("optimizer.params.betas")) {
    if (!betas->is_array() || betas->size() != 2 || !betas->at(0).is_number() || !betas->at(1).is_number())
      reader.refuse("optimizer.params.betas", *betas, "two numbers");
    options.betas = {betas->at(0).get<double>(), betas->at(1).get<double>()};
  }
  config.optimizer =
      DeepSpeedConfig::Adam{options, name == "adamw" || reader.flag("optimizer.params.adam_w_mode", true)};
}

}  // namespace

DeepSpeedConfig read_deepspeed_config(const std::string& path, int ranks) {
  Reader reader(path);
  DeepSpeedConfig config = {.stage = static_cast<int>(reader.integer("zero_optimization.stage", 0, 0, 3)),
                            .overlaps = reader.flag("zero_optimization.overlap_comm", true),
                            .max_norm = reader.number("gradient_clipping", 0)};
  read_precision(reader, config);
  read_batches(reader, ranks, config);
  read_optimizer(reader, config);
  reader.refuse_the_rest();
  return config;
}

}  // namespace hagane::detail
