// NumPy's .npy format: a magic string, a version, a Python dictionary that describes one array, and its elements.
#pragma once

#include "frontend/files/array.h"

namespace hagane::detail {

/// Reads the header of a file of version 1, 2 or 3, and checks it against the file's size.
StoredArray read_npy_header(const InputFile& file);

/// Writes all that comes before the elements of a row-major array.
void write_npy_header(OutputFile& file, DType dtype, const std::vector<int64_t>& shape);

}  // namespace hagane::detail
