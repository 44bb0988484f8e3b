#pragma once

#include <random>

#include "tests/fuzz/targets.h"

namespace hagane::testing {

/// Loads the model, and traces it at the types that it declares. Nothing is compiled.
void parse_onnx(const std::string& path);

/// None in a build without ONNX.
Seeds onnx_seeds();
std::string onnx_words();

/// As libFuzzer's own mutator: it changes `size` bytes into at most `room`, and gives their number.
using MutateBytes = size_t (*)(uint8_t* bytes, size_t size, size_t room);

/// Changes one field of a protobuf message, at any depth, and keeps the lengths around it right.
std::string mutate_message(std::string_view message, std::minstd_rand& random, MutateBytes mutate_bytes);

}  // namespace hagane::testing
