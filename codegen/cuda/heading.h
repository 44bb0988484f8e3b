#pragma once

#include <set>
#include <span>
#include <string>

#include "codegen/cuda/source.h"

namespace hagane::codegen::cuda {

struct Parameter {
  std::string type;
  std::string name;
};

/// The text of an entry up to its body, in which the arguments, `block`, `thread` and a pointer `shared_TYPE` for each
/// of the dtypes are known.
std::string heading(const ir::loop::Function& function, const Entry& entry, const SourceOptions& options,
                    std::span<const Parameter> arguments, const std::set<DType>& shared);

}  // namespace hagane::codegen::cuda
