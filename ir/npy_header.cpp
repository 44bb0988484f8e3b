#include "ir/npy_header.h"

namespace hagane::ir {

std::optional<std::string> npy_type_code(DType dtype) {
  if (dtype == DType::BFloat16) return std::nullopt;
  if (dtype == DType::Bool) return "b1";
  if (dtype == DType::UInt8) return "u1";
  return fmt::format("{}{}", is_floating_point(dtype) ? 'f' : 'i', element_size(dtype));
}

std::string npy_header(DType dtype, std::span<const int64_t> shape) {
  constexpr size_t kAlignment = 64;
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 element_size(dtype) == 1 ? '|' : '<', npy_type_code(dtype).value(), sizes);
  text.append(kAlignment - 1 - (kNpyMagic.size() + 4 + text.size()) % kAlignment, ' ');
  text += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + text;
}

}  // namespace hagane::ir
