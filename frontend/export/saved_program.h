// The file of a saved program. Numbers are 8 bytes and little-endian, and a text or a list has its length before it.
//
//   magic, version, the length of the file
//   the graph in the text form, and how many of its inputs are arguments
//   lists of constraints, tuning records and object files
//   the weights, each at a multiple of 64
//   the 128-bit XXH3 of all that
#pragma once

#include "frontend/export/static_program.h"
#include "frontend/files/file.h"

namespace hagane::detail {

bool is_saved_program(const InputFile& file);

/// Unless the file is `trusted`, its object files are left out, and its origins are hearsay.
StaticProgram read_program(const std::string& path, bool trusted, const ir::Origin& origin);
void write_program(const StaticProgram& program, const std::string& path, const ir::Origin& origin);

}  // namespace hagane::detail
