// NumPy's .npy format: a magic string, a version, a Python dictionary that describes one array, and its elements.
#pragma once

#include "frontend/files/array.h"

namespace hagane::detail {

/// Reads the header of a file of version 1, 2 or 3, and checks it against the file's size.
StoredArray read_npy_header(const InputFile& file);

void write_npy(OutputFile& file, const ArrayView& array);

}  // namespace hagane::detail
