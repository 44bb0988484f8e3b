#pragma once

#include <string>

#include "tools/command/named_array.h"

namespace hagane::command {

/// The name, type and elements of an array, for a person to read. A large one shows only the ends of each axis.
std::string preview(const NamedArray& array);

}  // namespace hagane::command
