#include "ir/dtype.h"

namespace hagane {
namespace {

struct Description {
  std::string_view name;
  int bytes;
};

constexpr std::array<Description, ir::kAllDTypes.size()> kDescriptions = {{{"bool", 1},
                                                                           {"u8", 1},
                                                                           {"i8", 1},
                                                                           {"i16", 2},
                                                                           {"i32", 4},
                                                                           {"i64", 8},
                                                                           {"f16", 2},
                                                                           {"bf16", 2},
                                                                           {"f32", 4},
                                                                           {"f64", 8}}};

}  // namespace

int element_size(DType dtype) { return kDescriptions.at(static_cast<size_t>(dtype)).bytes; }

std::string_view to_string(DType dtype) { return kDescriptions.at(static_cast<size_t>(dtype)).name; }

std::optional<DType> ir::parse_dtype(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (to_string(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace hagane
