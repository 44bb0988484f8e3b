#include "frontend/files/array.h"

#include <algorithm>

#include "ir/type.h"

namespace hagane::detail {

int64_t bytes_needed(const InputFile& file, const StoredArray& array) {
  int64_t bytes = element_size(array.dtype);
  for (const int64_t size : array.shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      file.fail("the shape {} overflows 64 bits", ir::to_string(ir::Shape(array.shape.begin(), array.shape.end())));
    }
  }
  return std::ranges::count(array.shape, 0) > 0 ? 0 : bytes;
}

void read_elements(const InputFile& file, const StoredArray& array, void* destination) {
  file.read(array.offset, array.bytes, destination);
  auto* const begin = static_cast<uint8_t*>(destination);
  auto* const end = begin + array.bytes;
  if (array.big_endian) {
    const int width = element_size(array.dtype);
    for (uint8_t* element = begin; element != end; element += width) std::reverse(element, element + width);
  }
  if (array.dtype == DType::Bool) std::transform(begin, end, begin, [](uint8_t byte) { return byte != 0; });
}

}  // namespace hagane::detail
