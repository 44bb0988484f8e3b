#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace gpt2 {

/// The JSON object that a file holds. Throws an error that names the file if it holds anything else.
nlohmann::json read_json_object(const std::string& path);

}  // namespace gpt2
