#pragma once

#include <string>
#include <string_view>

namespace hagane::codegen::cuda {

/// The definitions that `code` uses, and no others. They stand in for CUDA's headers, which a user need not have.
std::string prelude_for(std::string_view code);

}  // namespace hagane::codegen::cuda
