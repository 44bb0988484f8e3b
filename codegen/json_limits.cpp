#include "codegen/json_limits.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace hagane::codegen {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxValues = 2'000'000;

class Census final : public nlohmann::json_sax<Json> {
 public:
  explicit Census(size_t bytes) : bytes_(bytes) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(int64_t /*value*/) override { return count(); }
  bool number_unsigned(uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count(); }
  bool string(std::string& /*text*/) override { return count(); }
  bool binary(Json::binary_t& /*value*/) override { return count(); }
  bool key(std::string& /*text*/) override { return true; }
  bool start_object(size_t /*elements*/) override { return descend(1) && count(); }
  bool start_array(size_t /*elements*/) override { return descend(1) && count(); }
  bool end_object() override { return descend(-1); }
  bool end_array() override { return descend(-1); }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) override {
    const bool overflows = dynamic_cast<const Json::out_of_range*>(&error) != nullptr;
    fault = overflows ? "a number in it is too large"
                      : fmt::format("it is not valid JSON (at byte {} of {})", position, bytes_);
    return false;
  }

  std::optional<std::string> fault;

 private:
  bool count() {
    if (++values_ > kMaxValues) fault = fmt::format("it has more than {} values", kMaxValues);
    return !fault;
  }

  bool descend(int levels) {
    depth_ += levels;
    if (depth_ > kMaxDepth) fault = fmt::format("it nests more than {} deep", kMaxDepth);
    return !fault;
  }

  size_t bytes_;
  int64_t values_ = 0;
  int depth_ = 0;
};

}  // namespace

std::optional<std::string> find_json_fault(std::string_view text) {
  if (std::ssize(text) > kMaxJsonBytes)
    return fmt::format("it has {} bytes, of at most {}", text.size(), kMaxJsonBytes);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return "it is in UTF-16, and has to be in UTF-8";
  Census census(text.size());
  Json::sax_parse(text, &census);
  return census.fault;
}

}  // namespace hagane::codegen
