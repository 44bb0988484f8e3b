// Arrays as the file formats see them: a dtype, a shape and bytes.
#pragma once

#include <vector>

#include "frontend/files/file.h"
#include "ir/dtype.h"

namespace hagane::detail {

/// Where and how an array lies in a file.
struct StoredArray {
  std::string name;
  DType dtype = DType::Float32;
  std::vector<int64_t> shape;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool big_endian = false;
  bool column_major = false;
};

/// The bytes that the dtype and shape of `array` call for. Refuses a shape whose strides would overflow.
int64_t bytes_needed(const InputFile& file, const StoredArray& array);

/// Reads the elements in the file's order, and puts each in the form that kernels expect.
void read_elements(const InputFile& file, const StoredArray& array, void* destination);

}  // namespace hagane::detail
