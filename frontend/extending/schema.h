#pragma once

#include <hagane/library.h>

namespace hagane::detail {

inline constexpr size_t kMaxSchemaBytes = 4096;

/// "scale(Tensor x, float factor=2) -> Tensor"
struct Schema {
  /// In the order of OpValue.
  enum class Type : uint8_t { Tensor, Int, Float, Bool, IntList, KernelBuffer };

  struct Parameter {
    Type type;
    std::string name;
    bool is_optional = false;  // a tensor that may be undefined
    std::optional<OpValue> preset = {};
  };

  std::string name;  // as it is written, with or without its namespace
  std::vector<Parameter> parameters;
  size_t results = 0;
};

/// It needs an OpScope, for its errors.
Schema parse_schema(std::string_view text);

/// As a schema spells it.
std::string_view to_string(Schema::Type type);

}  // namespace hagane::detail
