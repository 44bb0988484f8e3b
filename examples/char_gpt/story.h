#pragma once

#include <string_view>

namespace char_gpt {

/// "The Bell of Low Ferry", a story that a language model wrote for this demo. It is the text to train on when the
/// user names none.
std::string_view story();

}  // namespace char_gpt
