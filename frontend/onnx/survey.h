// A walk over an ONNX file's bytes that builds nothing. The messages that protobuf makes can take a hundred times the
// memory of their bytes, and its parser does not say why it fails, so this comes first.
#pragma once

#include <functional>
#include <string_view>

#include "frontend/files/file.h"

namespace hagane::onnx {

enum class Ending : uint8_t { Whole, CutShort, Corrupt };

/// Visits the strings and messages among the fields of a protobuf message, with their numbers.
Ending for_each_part(std::string_view message, const std::function<void(uint64_t, std::string_view)>& visit);

/// Refuses a model that is truncated, is no protobuf message, or is past a limit.
void survey(std::string_view model, const detail::File& file);

}  // namespace hagane::onnx
