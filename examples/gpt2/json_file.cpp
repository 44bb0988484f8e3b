#include "examples/gpt2/json_file.h"

#include <fmt/core.h>

#include <stdexcept>

#include "examples/text/utf8.h"

namespace gpt2 {

nlohmann::json read_json_object(const std::string& path) {
  constexpr int kMaxDepth = 32;
  const auto limit_depth = [&](int depth, nlohmann::json::parse_event_t /*event*/, const nlohmann::json& /*value*/) {
    if (depth > kMaxDepth) throw std::runtime_error(fmt::format("{} nests more than {} deep", path, kMaxDepth));
    return true;
  };
  try {
    nlohmann::json json = nlohmann::json::parse(text::read_file(path), limit_depth);
    if (!json.is_object()) throw std::runtime_error(path + " does not hold a JSON object");
    return json;
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(fmt::format("{} is not valid JSON: {:.200}", path, error.what()));
  }
}

}  // namespace gpt2
