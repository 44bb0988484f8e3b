#pragma once

#include <string_view>

#include "passes/pass_log.h"

namespace hagane::codegen {

/// A log that writes each stage as a numbered file into a new subfolder, named after `label`, of `directory` or else
/// of HAGANE_DUMP, and a report of them all. With neither, it records nothing. A dump that cannot be written is an
/// Error.
passes::PassLog open_dump(std::string_view directory, std::string_view label);

}  // namespace hagane::codegen
