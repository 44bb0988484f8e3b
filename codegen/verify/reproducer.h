#pragma once

#include <string>
#include <string_view>

#include "codegen/verify/find_fault.h"

namespace hagane::codegen {

/// Writes the graph and the call's inputs into a new temporary folder. Gives a sentence with the `hagane run` command,
/// `flags` and all, that repeats the call, or one that says why they could not be written.
std::string write_reproducer(const ir::Graph& graph, const CallRecord& call, std::string_view flags);

/// `text` as one word of a shell's command.
std::string shell_word(std::string_view text);

}  // namespace hagane::codegen
