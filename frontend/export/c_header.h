#pragma once

#include "frontend/export/static_program.h"

namespace hagane::detail {

/// Text as a C identifier: what is no letter or digit becomes an underscore.
std::string c_identifier(std::string_view text);

/// Declares `name`_model, and a function `name`_run with a parameter for each size, argument and output.
std::string c_header(const StaticProgram& program, const std::string& name, std::string_view destination);

}  // namespace hagane::detail
